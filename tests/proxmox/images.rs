//! Machines that boot from an uploaded file, with nothing but an API token.

use std::io::Read;

use flate2::read::GzEncoder;
use poolwright_model::text::sha256;

use crate::fixture::{Fixture, PLAN, WORKER, on_each_version};

/// Writes a file, and returns the `image` that names it.
pub fn image(fixture: &Fixture, name: &str, content: &str) -> String {
    fixture.project.write(name, content);
    format!("{{ path: ./{name}, sha256: '{}' }}", sha256(content))
}

fn files(fixture: &Fixture, content: &str) -> Vec<Option<String>> {
    let volumes = fixture.site.volumes().into_iter();
    volumes.filter(|volume| volume.content == content).map(|volume| volume.host).collect()
}

fn use_talos(fixture: &Fixture, image: &str) {
    fixture.edit(
        "use: kubeadm, version: v1.34.3",
        "use: talos, version: v1.12.6, settings: { kubernetes: v1.34.3 }",
    );
    fixture.edit("{ template: debian-12 }", image);
}

#[test]
fn a_cloud_image_is_uploaded_once_for_each_storage_reused_and_removed() {
    on_each_version(|fixture, _| {
        fixture.edit("{ template: debian-12 }", &image(&fixture, "cloud.img", "a disk"));
        fixture.set_default("hosts: [pve1, pve2]");
        fixture.run().success();
        assert_eq!(files(&fixture, "import"), [Some("pve1".to_owned()), Some("pve2".to_owned())]);
        let config = fixture.vm(WORKER).config;
        assert!(config["scsi0"].contains("size=20G") && config["sshkeys"].starts_with("ssh-"));

        fixture.edit("size: 2", "size: 3");
        fixture.run().success();
        assert_eq!((fixture.count("/upload"), fixture.ids().len()), (2, 4));
        fixture.assert_settled();
        fixture.destroy().success();
        assert_eq!(fixture.volumes(), [""; 0]);
    });
}

#[test]
fn a_new_iso_goes_to_new_machines_and_edits_no_old_one() {
    on_each_version(|fixture, _| {
        fixture.site.add_storage("nas", "nfs", true, &["iso"]);
        use_talos(&fixture, &image(&fixture, "talos.iso", "first"));
        fixture.run().success();
        assert_eq!(files(&fixture, "iso"), [None]);
        let old = fixture.ids();

        image(&fixture, "talos.iso", "second");
        fixture.edit(&sha256("first"), &sha256("second"));
        fixture.assert_settled();
        fixture.edit("size: 2", "size: 3");
        fixture.site.clear_requests();
        fixture.run().success();
        assert!(old.iter().all(|id| fixture.site.mutations_of(*id).is_empty()));
        assert!(fixture.vm("demo-workers-3").config["ide2"].contains(&sha256("second")));
        assert_eq!(files(&fixture, "iso").len(), 2, "the old one is still in a drive");

        old.iter().for_each(|id| fixture.site.edit_vm(*id, "ide2", Some("none,media=cdrom")));
        let first = &sha256("first")[..12];
        assert_eq!(fixture.changes(), [format!("delete image/nas/iso/{first}")]);
        fixture.destroy().success();
        assert_eq!(fixture.volumes(), [""; 0]);
    });
}

#[test]
fn every_flavour_is_built_without_snippets_or_a_shell_on_the_host() {
    for flavour in ["kubeadm", "k3s", "talos"] {
        let fixture = Fixture::new();
        match flavour {
            "k3s" => fixture.edit("kubeadm, version: v1.34.3", "k3s, version: v1.34.1+k3s1"),
            "talos" => use_talos(&fixture, &image(&fixture, "nocloud.raw", "a disk")),
            _ => {}
        }
        fixture.run().success();
        let config = fixture.vm(WORKER).config;
        assert!(
            config["ipconfig0"].contains("ip=192.168.0.20/24") && !config.contains_key("cicustom")
        );
        assert_eq!(config.contains_key("sshkeys"), flavour != "talos");
        assert_eq!((files(&fixture, "iso").len(), fixture.count("network-get-interfaces")), (0, 0));
    }
}

#[test]
fn an_upload_needs_its_privilege_and_a_storage_that_takes_it() {
    let fixture = Fixture::new();
    let image = image(&fixture, "cloud.qcow2", "a disk");
    fixture.edit("{ template: debian-12 }", &image.replace(" }", ", storage: ceph }"));
    fixture.assert_refused(&["storage `ceph` does not take the content type `import`"]);

    fixture.edit(", storage: ceph }", " }");
    fixture.site.set_privileges(&[("/", &["Datastore.AllocateSpace", "SDN.Use", "Sys.Audit"])]);
    fixture.assert_refused(&["lacks Datastore.AllocateTemplate on /storage/local"]);
}

#[test]
fn a_disk_smaller_than_the_one_in_a_qcow2_file_is_refused_by_the_plan() {
    let fixture = Fixture::new();
    let qcow2 = [&b"QFI\xfb"[..], &[0; 20], &(10u64 << 30).to_be_bytes(), &[0; 500]].concat();
    fixture.project.write("cloud.img", &qcow2);
    let image = format!("{{ path: ./cloud.img, sha256: '{}' }}", sha256(&qcow2));
    fixture.edit("{ template: debian-12 }", &image);
    let plan = format!("plan {PLAN}");
    let words = ["a disk of 8GiB is smaller than the 10GiB of", "ask for at least 10GiB"];

    fixture.edit("disk: 20GiB", "disk: 8GiB");
    fixture.project.engine(&plan).refused(&words);
    fixture.edit("disk: 8GiB", "disk: 10GiB");
    fixture.set_default("hosts: [pve1]");
    fixture.run().success();

    // From here on only the uploaded copy, on pve1, can tell.
    fixture.project.write("cloud.img", "");
    let pool = "pools:\n  small: { size: 1, addresses: 192.168.0.11, disk: 8GiB, hosts: [pve1] }";
    fixture.edit("pools:", pool);
    fixture.project.engine(&plan).refused(&words);
    fixture.edit("8GiB, hosts: [pve1]", "8GiB, hosts: [pve2]");
    fixture.project.engine(&plan).refused(&words);
}

#[test]
fn a_packed_image_is_checked_against_a_published_list_and_uploaded_unpacked() {
    on_each_version(|fixture, _| {
        let (disk, mut packed) = (vec![7; 100_000], Vec::new());
        GzEncoder::new(&disk[..], flate2::Compression::fast()).read_to_end(&mut packed).unwrap();
        fixture.project.write("cloud.img.gz", &packed);
        fixture
            .edit("{ template: debian-12 }", "{ path: ./cloud.img.gz, checksums: ./SHA256SUMS }");
        fixture.project.write("SHA256SUMS", format!("{} *other.img\n", sha256("other")));
        fixture.assert_refused(&["SHA256SUMS", "cloud.img.gz"]);
        let lines =
            format!("{} *other.img\r\n{}  cloud.img.gz\r\n", sha256("other"), sha256(packed));
        fixture.project.write("SHA256SUMS", lines);
        fixture.run().success();
        let uploads = fixture.site.volumes().into_iter().filter(|v| v.content == "import");
        assert_eq!(Vec::from_iter(uploads.map(|volume| volume.size)), [100_000; 3]);
        fixture.assert_settled();
    });
}

#[test]
fn talos_with_secure_boot_gets_room_for_its_own_keys() {
    on_each_version(|fixture, _| {
        use_talos(&fixture, &image(&fixture, "talos.iso", "an installer"));
        fixture.set_default("proxmox: { secure-boot: true }");
        fixture.run().success();
        fixture.assert_settled();
        assert!(fixture.vm(WORKER).config["efidisk0"].contains("pre-enrolled-keys=0"));
    });
}
