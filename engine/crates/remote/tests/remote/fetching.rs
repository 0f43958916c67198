use std::fs;
use std::io::Write;
use std::os::unix::fs::MetadataExt;
use std::sync::{Arc, Mutex};

use axum::http::{StatusCode, Uri};
use axum::response::{IntoResponse, Redirect};
use futures::future::try_join_all;
use lzma_rust2::{XzOptions, XzWriter};
use poolwright_model::grants::Grants;
use poolwright_model::hardware::{Artefact, Location};
use poolwright_model::provider::Artefacts;
use poolwright_model::text::sha256;
use poolwright_remote::Fetcher;
use tempfile::TempDir;

const FILE: &[u8] = b"the file";

struct Mirror {
    base: String,
    asked: Arc<Mutex<Vec<String>>>,
    cache: TempDir,
}

impl Mirror {
    async fn start() -> Self {
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let base = format!("http://{}", listener.local_addr().unwrap());
        let asked = Arc::new(Mutex::new(Vec::new()));
        let log = asked.clone();
        let app = axum::Router::new().fallback(async move |uri: Uri| {
            log.lock().unwrap().push(uri.to_string());
            match uri.path() {
                "/open/file" | "/closed/file" => FILE.into_response(),
                "/open/moved" => Redirect::temporary("file").into_response(),
                "/open/away" => {
                    Redirect::temporary("/closed/file?signature=s3cret").into_response()
                }
                "/open/loop" => Redirect::temporary("loop").into_response(),
                "/open/busy" => StatusCode::SERVICE_UNAVAILABLE.into_response(),
                _ => StatusCode::NOT_FOUND.into_response(),
            }
        });
        tokio::spawn(async { axum::serve(listener, app).await });
        Self { base, asked, cache: TempDir::new().unwrap() }
    }

    fn fetcher(&self) -> Fetcher {
        let grants =
            Grants { urls: Some(vec![format!("{}/open", self.base)]), ..Grants::default() };
        Fetcher::new(self.cache.path().into(), None, &grants).unwrap()
    }

    fn artefact(&self, path: &str) -> Artefact {
        Artefact { location: Location::Url(format!("{}{path}", self.base)), checksum: sha256(FILE) }
    }

    fn asked(&self) -> Vec<String> {
        std::mem::take(&mut self.asked.lock().unwrap())
    }
}

#[tokio::test]
async fn a_file_is_downloaded_once_unless_its_cached_copy_is_damaged() {
    let mirror = Mirror::start().await;
    let (fetcher, artefact) = (mirror.fetcher(), mirror.artefact("/open/moved"));
    let paths = try_join_all((0..20).map(|_| fetcher.fetch(&artefact))).await.unwrap();
    mirror.fetcher().fetch(&artefact).await.unwrap();
    assert_eq!(mirror.asked(), ["/open/moved", "/open/file"]);

    fs::write(&paths[0], "damaged").unwrap();
    assert_eq!(fs::read(mirror.fetcher().fetch(&artefact).await.unwrap()).unwrap(), FILE);
}

#[tokio::test]
async fn other_bytes_than_declared_are_refused_and_not_kept() {
    let mirror = Mirror::start().await;
    let artefact = Artefact { checksum: sha256("other"), ..mirror.artefact("/open/file") };
    let failure = mirror.fetcher().fetch(&artefact).await.unwrap_err();
    assert!(!failure.transient && failure.detail.unwrap().contains(&sha256(FILE)));
    assert_eq!(fs::read_dir(mirror.cache.path()).unwrap().count(), 0);

    let local = mirror.cache.path().join("local");
    fs::write(&local, FILE).unwrap();
    let artefact = Artefact { location: Location::Path(local), ..artefact };
    assert!(mirror.fetcher().fetch(&artefact).await.unwrap_err().message.contains("checksum"));
}

#[tokio::test]
async fn neither_a_redirect_nor_the_cache_gets_round_the_grants() {
    let mirror = Mirror::start().await;
    let fetcher = mirror.fetcher();
    let failure = fetcher.fetch(&mirror.artefact("/open/away")).await.unwrap_err();
    assert!(failure.message.ends_with("/closed/file"), "{failure}");
    assert_eq!(mirror.asked(), ["/open/away"]);

    fetcher.fetch(&mirror.artefact("/open/file")).await.unwrap();
    let failure = fetcher.fetch(&mirror.artefact("/closed/file")).await.unwrap_err();
    assert!(failure.message.contains("does not grant"), "{failure}");
}

#[tokio::test]
async fn only_a_busy_server_is_worth_another_try() {
    let mirror = Mirror::start().await;
    let fetcher = mirror.fetcher();
    for (path, words, transient) in [
        ("/open/busy", "503", true),
        ("/open/no", "404", false),
        ("/open/loop", "redirects", false),
    ] {
        let failure = fetcher.fetch(&mirror.artefact(path)).await.unwrap_err();
        assert!(failure.message.contains(words) && failure.transient == transient, "{failure}");
    }
}

#[tokio::test]
async fn the_sites_proxy_carries_the_download() {
    let (proxy, origin) = (Mirror::start().await, Mirror::start().await);
    let fetcher = Fetcher::new(proxy.cache.path().into(), Some(&proxy.base), &Grants::default());
    fetcher.unwrap().fetch(&origin.artefact("/open/file")).await.unwrap();
    assert_eq!(
        (proxy.asked(), origin.asked()),
        (vec![format!("{}/open/file", origin.base)], vec![])
    );
}

fn pack(extension: &str, bytes: &[u8]) -> Vec<u8> {
    let mut packed = Vec::new();
    match extension {
        "xz" => {
            let mut packer = XzWriter::new(&mut packed, XzOptions::with_preset(0)).unwrap();
            packer.write_all(bytes).and_then(|()| packer.finish().map(drop))
        }
        "gz" => flate2::write::GzEncoder::new(&mut packed, Default::default()).write_all(bytes),
        "bz2" => bzip2::write::BzEncoder::new(&mut packed, Default::default()).write_all(bytes),
        _ => zstd::stream::copy_encode(bytes, &mut packed, 1),
    }
    .unwrap();
    packed
}

#[tokio::test]
async fn a_packed_image_of_several_streams_is_unpacked_with_holes_and_a_cut_one_is_refused() {
    for extension in ["xz", "gz", "bz2", "zst"] {
        let folder = TempDir::new().unwrap();
        let half = [FILE, &[0; 1 << 19]].concat();
        let (image, packed) = (half.repeat(2), pack(extension, &half).repeat(2));
        let fetcher = Fetcher::new(folder.path().join("cache"), None, &Grants::default()).unwrap();
        let unpack = async |bytes: &[u8]| {
            let path = folder.path().join(format!("disk.raw.{extension}"));
            fs::write(&path, bytes).unwrap();
            let artefact = Artefact { location: Location::Path(path), checksum: sha256(bytes) };
            fetcher.fetch_unpacked(&artefact).await
        };

        let unpacked = unpack(&packed).await.unwrap();
        assert!(fs::read(&unpacked).unwrap() == image, "{extension}");
        assert!(unpacked.metadata().unwrap().blocks() * 512 < image.len() as u64 / 2);
        let failure = unpack(&packed[..packed.len() * 3 / 4]).await.unwrap_err();
        assert!(failure.message.contains("unpacking"), "{extension}: {failure}");
        assert_eq!(fs::read_dir(folder.path().join("cache")).unwrap().count(), 1);
    }
}
