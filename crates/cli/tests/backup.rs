//! `sealmq backup` and `sealmq restore`.

mod shell;

use std::fs;
use std::io::Read;
use std::os::unix::fs::PermissionsExt;

use sealmq_lab::rig::{self, Role};
use shell::Shell;
use tar::EntryType;

const VARIABLE: &str = "SEALMQ_BACKUP_PASSPHRASE";
const PASSPHRASE: &str = "six rather random words, or so";
const BACKUP: &str = "backup --site old --out node.age";
const RESTORE: &str = "restore node.age --site disk/new";

/// A stopped site `old` with a device `bed` and a reader `desk`.
fn site() -> Shell {
    let mut shell = Shell::new();
    shell.set(VARIABLE, PASSPHRASE);
    shell.init("old", "");
    shell.ok("device add bed --site old --topic w/# --out bed");
    shell.ok("reader add desk --site old --topic w/# --out desk");
    shell
}

/// Such a site with a log file of several of age's 64 KB chunks, and its backup.
fn backed_up() -> Shell {
    let shell = site();
    shell.write("old/broker/0.damaged", (0..200_000).map(|at| at as u8).collect::<Vec<_>>());
    shell.ok(BACKUP);
    shell
}

#[track_caller]
fn is_refused(shell: &Shell, backup: &[u8], cause: &str) {
    shell.write("node.age", backup);
    shell.fails(RESTORE, cause);
    assert!(!shell.path("disk").exists());
}

#[test]
fn a_stopped_node_comes_back_whole() {
    let shell = backed_up();
    assert!(shell.ok(RESTORE).contains("the root key is in the file"));
    assert_eq!(shell.members("disk/new"), shell.members("old"));
    for name in ["sealmq.toml", "root-key", "broker/0.damaged"] {
        assert_eq!(shell.read(&format!("disk/new/{name}")), shell.read(&format!("old/{name}")));
    }
    for name in ["node.age", "disk/new", "disk/new/root-key", "disk/new/broker/0.damaged"] {
        assert_eq!(shell.path(name).metadata().unwrap().permissions().mode() & 0o77, 0, "{name}");
    }
}

#[test]
fn a_running_node_moves_to_a_new_host_with_its_queues() {
    let shell = site();
    let mut old = shell.up("old");
    shell.run("sub --identity desk -t w/# -W 1");
    shell.ok("pub --identity bed -t w/hr -m before");
    shell.ok(BACKUP);
    old.stop().unwrap();

    shell.ok(&format!("{RESTORE} --host localhost"));
    let new = shell.up("disk/new");
    let settings = new.site.settings().unwrap().vault;
    assert_eq!((&*settings.host, settings.other_hosts), ("localhost", vec!["127.0.0.1".into()]));
    shell.ok("pub --identity bed -t w/hr -m after");
    assert_eq!(shell.ok("sub --identity desk -t w/# -C 2 -W 60"), "before\nafter\n");
}

#[test]
fn a_backup_under_load_holds_every_reading_confirmed_before_it() {
    let shell = site();
    let mut old = shell.up("old");
    shell.run("sub --identity desk -t w/# -W 1");
    let mut confirmed = 0;
    let mut publish = || {
        confirmed += 1;
        shell.ok("rotate --site old");
        shell.ok(&format!("pub --identity bed -t w/hr -m {confirmed}"));
    };
    (0..5).for_each(|_| publish());
    std::thread::scope(|scope| {
        let backup = scope.spawn(|| shell.ok(BACKUP));
        while !backup.is_finished() {
            publish();
        }
    });
    old.stop().unwrap();
    shell.ok(RESTORE);
    let _new = shell.up("disk/new");
    assert_eq!(shell.ok("sub --identity desk -t w/# -C 5 -W 60"), "1\n2\n3\n4\n5\n");
}

#[test]
fn a_restored_authority_does_not_revive_a_revoked_reader() {
    let shell = site();
    let mut old = shell.up("old");
    let ward = old.join("ward", "w/#", Default::default()).unwrap();
    let nurse = old.add(Role::Reader, "nurse", "w/#").unwrap();
    shell.run(&format!("sub --identity {} -t w/# -W 1", nurse.display()));
    let state = |site| {
        let members = shell.members(site);
        members.iter().find(|it| it["name"] == "nurse").map(|it| it["state"].clone())
    };
    let is_revoked = |site| state(site).filter(|state| state == "revoked");
    shell.ok(BACKUP);
    shell.ok("revoke nurse --site old");
    rig::wait_for(|| is_revoked("ward")).unwrap();
    old.stop().unwrap();

    shell.ok(RESTORE);
    assert_eq!(state("disk/new").unwrap(), "active");
    let new = shell.up("disk/new");
    rig::wait_for(|| is_revoked("disk/new")).unwrap_or_else(|_| panic!("{}", ward.log()));
    // Once the ward has a later addition, it has taken the restored authority's policy.
    new.add(Role::Reader, "later", "w/#").unwrap();
    rig::wait_for(|| shell.members("ward").into_iter().find(|it| it["name"] == "later")).unwrap();
    assert!(is_revoked("ward").is_some() && is_revoked("disk/new").is_some());
}

#[test]
fn the_passphrase_must_be_given_long_and_right() {
    let mut shell = backed_up();
    shell.set(VARIABLE, "short");
    shell.fails("backup --site old --out other.age", "too short");
    is_refused(&shell, &shell.read("node.age"), "the passphrase is wrong");
    shell.environment.clear();
    shell.fails(RESTORE, "there is no passphrase");
    shell.write("phrase", format!("\u{feff}{PASSPHRASE}\r\n"));
    shell.ok(&format!("{RESTORE} --passphrase-file phrase"));
}

#[test]
fn a_changed_or_cut_file_leaves_nothing() {
    let shell = backed_up();
    let whole = shell.read("node.age");
    for at in [1000, whole.len() / 2, whole.len() - 1] {
        let mut changed = whole.clone();
        changed[at] ^= 1;
        is_refused(&shell, &changed, "changed or cut short");
        is_refused(&shell, &whole[..at], "changed or cut short");
    }
    is_refused(&shell, &[&whole[..], b"more"].concat(), "changed or cut short");
    is_refused(&shell, b"name,topic\n", "not a sealmq backup");
}

#[test]
fn nothing_is_overwritten() {
    let shell = backed_up();
    let backup = shell.read("node.age");
    shell.fails(BACKUP, "already exists");
    assert_eq!(shell.read("node.age"), backup);
    shell.fails("restore node.age --site old", "already holds a site");
    shell.fails("restore node.age --site bed", "is not empty");
    assert_eq!(shell.members("old").len(), 3);

    fs::create_dir(shell.path("empty")).unwrap();
    shell.fails("restore node.age --site empty --host ward:8883", "cannot use this --host");
    assert_eq!(shell.path("empty").read_dir().unwrap().count(), 0);
}

#[test]
fn a_root_key_of_another_node_is_noticed_before_the_restore() {
    let shell = site();
    shell.init("other", "");
    shell.write("old/root-key", shell.read("other/root-key"));
    shell.fails(BACKUP, "does not open with the root key");
    assert!(!shell.path("node.age").exists());
}

#[test]
fn an_archive_cannot_reach_outside_the_folder() {
    let shell = backed_up();
    let identity = age::scrypt::Identity::new(PASSPHRASE.into());
    let plain = age::decrypt(&identity, &shell.read("node.age")).unwrap();
    let with = |version: &[u8], path: &str, kind| {
        let mut tar = tar::Builder::new(Vec::new());
        for entry in tar::Archive::new(&plain[..]).entries().unwrap() {
            let (mut entry, mut bytes) = (entry.unwrap(), Vec::new());
            entry.read_to_end(&mut bytes).unwrap();
            let is_version = *entry.path_bytes() == *b"sealmq-backup";
            tar.append(entry.header(), if is_version { version } else { &bytes }).unwrap();
        }
        let mut header = tar::Header::new_old();
        header.as_old_mut().name[..path.len()].copy_from_slice(path.as_bytes());
        header.set_entry_type(kind);
        header.set_size(0);
        header.set_cksum();
        tar.append(&header, &[][..]).unwrap();
        let mut recipient = age::scrypt::Recipient::new(PASSPHRASE.into());
        recipient.set_work_factor(1);
        age::encrypt(&recipient, &tar.into_inner().unwrap()).unwrap()
    };
    let outside = shell.path("outside").display().to_string();
    for (path, kind) in [
        ("broker/../../../outside", EntryType::Regular),
        (&outside, EntryType::Regular),
        (&format!("broker/{outside}"), EntryType::Regular),
        ("broker/link", EntryType::Symlink),
        ("broker/link", EntryType::Link),
    ] {
        is_refused(&shell, &with(b"1\n", path, kind), "no part of a node");
        assert!(!shell.path("outside").exists());
    }
    is_refused(&shell, &with(b"2\n", "broker/more", EntryType::Regular), "a later format");
    shell.write("node.age", with(b"1\n", "broker/more", EntryType::Regular));
    shell.ok(RESTORE);
}
