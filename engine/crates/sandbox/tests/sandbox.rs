//! Real components in this process. Misbehaving ones go through the binary, in tests/plugins.
#![allow(clippy::unwrap_used)]

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use poolwright_model::Result;
use poolwright_model::plugin::World;
use poolwright_model::site::PluginLimits;
use poolwright_sandbox::{Component, Options, Sandbox};
use poolwright_sdk::placing::AddressRange;
use poolwright_sdk::testing;

const SPREAD: &[u8] = include_bytes!("../../../plugins/spread.wasm");

/// Loads from the cache alone, since the compiler cannot run.
fn cached(cache: &Path) -> Result<Component> {
    let compiler = Some(PathBuf::from("/no/such/compiler"));
    let options = Options { cache: Some(cache.into()), compiler, ..Options::default() };
    Sandbox::new(options)?.load("spread", SPREAD)
}

#[test]
fn ten_thousand_machines_on_a_thousand_hosts_take_under_half_the_fuel() {
    let component =
        Sandbox::new(Options::default()).unwrap().load_trusted("spread", SPREAD).unwrap();
    let layout = component.layout().unwrap();
    let mut request = testing::layout_request(testing::inventory(1000), 5, 9995);
    request.pools[1].addresses =
        vec![AddressRange { first: "10.0.0.1".into(), last: "10.0.255.254".into() }];
    for (n, host) in request.inventory.hosts.iter_mut().enumerate() {
        host.labels.push(("rack".into(), (n / 40).to_string()));
    }
    for settings in ["{}", r#"{"by": "rack"}"#] {
        request.settings = settings.into();
        let before = component.fuel_used();
        let placed = layout.place(&request).unwrap();
        let fuel = component.fuel_used() - before;
        println!("{settings}: {fuel} fuel");
        assert_eq!(placed.len(), 10_000);
        assert!(fuel < PluginLimits::default().fuel / 2, "{fuel}");

        assert_eq!(layout.place(&request).unwrap(), placed);
        assert_eq!(component.fuel_used() - before, 2 * fuel, "the same input costs the same");
    }
}

#[test]
fn the_cache_is_used_only_while_it_is_private_and_intact() {
    let folder = tempfile::tempdir().unwrap();
    let cache = folder.path().join("plugins");
    let options = Options { cache: Some(cache.clone()), ..Options::default() };
    Sandbox::new(options).unwrap().load_trusted("spread", SPREAD).unwrap();
    assert_eq!(fs::metadata(&cache).unwrap().permissions().mode() & 0o777, 0o700);
    assert_eq!(cached(&cache).unwrap().worlds(), [World::Layout]);

    let is_missed =
        || cached(&cache).is_err_and(|failure| failure.message.contains("/no/such/compiler"));
    fs::set_permissions(&cache, Permissions::from_mode(0o777)).unwrap();
    assert!(is_missed());
    fs::set_permissions(&cache, Permissions::from_mode(0o700)).unwrap();

    let entry = fs::read_dir(&cache).unwrap().next().unwrap().unwrap().path();
    let mut bytes = fs::read(&entry).unwrap();
    let refused = Sandbox::new(Options::default()).unwrap().load("native", &bytes[32..]);
    assert_eq!(
        refused.err().unwrap().message,
        "the plugin `native` is native code, which is never accepted"
    );

    bytes[5000] ^= 1;
    fs::write(&entry, bytes).unwrap();
    assert!(is_missed());
}
