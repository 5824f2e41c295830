//! What a confined thread can and cannot do. Landlock and seccomp hold for a thread and all that it
//! starts, so each case confines one.

#![cfg(target_os = "linux")]

use std::fs;
use std::net::{TcpListener, TcpStream, ToSocketAddrs};
use std::os::unix::net::{UnixListener, UnixStream};
use std::process::Command;
use std::thread;

use rustix::fs::{Mode, OFlags};
use rustix::io::Errno;
use rustix::process::{DumpableBehavior, Pid, dumpable_behavior, test_kill_process};
use sealmq_node::Init;
use sealmq_node::sandbox::{self, Confinement};

#[test]
fn the_broker_keeps_its_log_and_the_network_and_cannot_reach_the_vault() {
    let folder = tempfile::tempdir().unwrap();
    let site = Init::default().run(&folder.path().join("site")).unwrap();
    let admin = site.vault_folder().join("admin.sock");
    let (_admin, listener) =
        (UnixListener::bind(&admin).unwrap(), TcpListener::bind("127.0.0.1:0").unwrap());
    let mut other = Command::new("sleep").arg("60").spawn().unwrap();
    let (address, pid) = (listener.local_addr().unwrap(), Pid::from_child(&other));
    let secrets = [
        site.vault_folder().join("records.redb"),
        site.folder().join("root-key"),
        format!("/proc/{}/mem", other.id()).into(),
    ];
    assert!(
        secrets[..2].iter().all(|path| fs::File::open(path).is_ok())
            && UnixStream::connect(&admin).is_ok()
    );

    let confined = thread::spawn(move || {
        sandbox::confine(Confinement::Broker(&site.broker_folder()), true).unwrap();
        fs::write(site.broker_folder().join("segment"), "x").unwrap();
        thread::spawn(move || TcpStream::connect(address)).join().unwrap().unwrap();
        assert!(("localhost", 1).to_socket_addrs().unwrap().next().is_some());

        assert!(secrets.iter().all(|path| fs::File::open(path).is_err()));
        assert!(fs::read_dir(site.vault_folder()).is_err() && UnixStream::connect(&admin).is_err());
        assert!(fs::rename(&secrets[1], site.broker_folder().join("taken")).is_err());
        assert!(fs::hard_link(&secrets[1], site.broker_folder().join("taken")).is_err());
        assert!(fs::write(site.folder().join("sealmq.toml"), "").is_err());
        assert!(test_kill_process(pid).is_err() && Command::new("/bin/true").status().is_err());
    });
    let outcome = confined.join();
    other.kill().and_then(|()| other.wait()).unwrap();
    outcome.unwrap();
}

#[test]
fn the_vault_has_no_network_opens_no_file_and_cannot_be_dumped() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    sandbox::hide_memory().unwrap();
    assert_eq!(dumpable_behavior().unwrap(), DumpableBehavior::NotDumpable);
    let confined = thread::spawn(move || {
        let address = listener.local_addr().unwrap();
        sandbox::confine(Confinement::Vault, true).unwrap();
        [
            TcpStream::connect(address).is_ok(),
            UnixStream::pair().is_ok(),
            fs::File::open("/etc/hosts").is_ok(),
        ]
    });
    assert_eq!(confined.join().unwrap(), [false; 3]);
}

#[test]
fn the_broker_truncates_only_what_it_opens_to_write_and_has_few_fcntl_commands() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().to_owned();
    let confined = thread::spawn(move || {
        sandbox::confine(Confinement::Broker(&path), true).unwrap();
        let path = path.join("segment");
        fs::write(&path, "kept").unwrap();
        for mode in [OFlags::RDONLY, OFlags::WRONLY | OFlags::RDWR] {
            let opened = rustix::fs::open(&path, mode | OFlags::TRUNC, Mode::empty());
            assert_eq!(opened.err(), Some(Errno::NOSYS));
        }
        assert_eq!(fs::read(&path).unwrap(), b"kept");
        let file = fs::File::open(&path).unwrap().try_clone().unwrap();
        assert_eq!(rustix::fs::fcntl_get_seals(&file).err(), Some(Errno::NOSYS));
        assert_eq!(rustix::fs::fcntl_setfl(&file, OFlags::ASYNC), Err(Errno::NOSYS));
        assert_eq!(rustix::fs::fcntl_setfl(&file, OFlags::NONBLOCK), Ok(()));
    });
    confined.join().unwrap();
}
