//! The aarch64 `sealmq` as a gateway in the guest, between a device and a reader on this machine.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use sealmq_client::Origin;
use sealmq_signals::Recording;
use sealmq_wire::Suite;

use crate::common::*;
use crate::guest::{Guest, Machine, PATIENCE};
use crate::keys::{self, kdf};

/// The process vault holds a plaintext only while it reseals it, so a search has to catch it at it.
const MOST_SEARCHES: usize = 1000;

struct Site {
    cloud: Node,
    machine: Machine,
    station: PathBuf,
    reader: Reader,
    /// A second of ECG in each.
    frames: Vec<Vec<u8>>,
}

/// What a search of the guest's normal world found.
#[derive(Debug, Default, PartialEq)]
struct Found {
    device_secret: bool,
    stream_cipher: bool,
    channel_cipher: bool,
    any_key: bool,
    plaintext: bool,
}

#[test]
#[ignore = "needs scripts/tests/optee"]
fn an_ecg_crosses_a_gateway_whose_own_system_never_holds_a_key_or_a_reading() {
    let Some(recordings) = recordings() else { return };
    let mut site = Site::new(&recordings.join("mitdb/100.hea"));
    let mut guest = site.machine.boot(1);

    site.join(&mut guest, "control", "process");
    let device = site.add_device("control", "bed0", "");
    let (found, searches) = site.search_while_streaming(&guest, &device, MOST_SEARCHES);
    let all = Found {
        device_secret: true,
        stream_cipher: true,
        channel_cipher: true,
        any_key: true,
        plaintext: true,
    };
    assert_eq!(found, all, "the search must succeed on the process vault");
    println!("the process vault gave up its keys, and plaintext at search {searches}");
    guest.run("kill $! && wait $!");
    run(site.here(), "revoke control --site cloud");

    site.join(&mut guest, "ward1", "optee");
    let enrolled_before = site.add_device("ward1", "bed1", "");
    site.stream_ecg(&enrolled_before);
    let revoked = site.add_device("ward1", "bed2", "--psk");
    run(site.here(), "revoke bed2 --site cloud");
    guest.run("until sealmq list --site ward1 | grep bed2 | grep -q revoked; do sleep 0.1; done");
    for command in
        ["reader add spy -t ward1/# --out spy", "device add d -t ward1/d --out d", "revoke bed1"]
    {
        assert!(guest.fail(&format!("sealmq {command} --site ward1")).contains("--gateway ward1"));
    }
    assert!(guest.fail("sealmq root-key move --site ward1 --to file").contains("nor out of it"));
    let backup = "echo six words that guard no backup >words; sealmq backup --site ward1 --out copy --passphrase-file words";
    assert!(guest.fail(backup).contains("never leave OP-TEE"));

    // The power is cut, and the authority is away when it returns: all comes from secure storage.
    site.cloud.stop().unwrap();
    drop(guest);
    let mut guest = site.machine.boot(1);
    start(&mut guest, "ward1");
    guest.run("sealmq list --site ward1 | grep bed2 | grep revoked");
    assert!(
        Device::open(&revoked)
            .and_then(|it| it.publish(TOPIC, b"1").and(it.flush(PATIENCE)))
            .is_err()
    );
    site.cloud.up().unwrap();
    site.stream_ecg(&enrolled_before);

    let device = Device::open(&enrolled_before).unwrap();
    device.publish(TOPIC, &vec![0; (512 << 10) + 1]).unwrap();
    assert!(device.flush(PATIENCE).unwrap_err().to_string().contains("512 KiB"));
    drop(device);

    // This one enrols during the boot that is searched.
    let device = site.add_device("ward1", "bed3", "");
    let (found, searches) = site.search_while_streaming(&guest, &device, (3 * searches).max(20));
    assert_eq!(found, Found::default());
    assert_eq!(guest.search(&[TOPIC]), [true], "the search sees the broker's memory");
    println!("the vault in OP-TEE gave up nothing in {searches} searches");
    guest.run("grep 'Seccomp:.2' /proc/$(ps | awk '/[p]art vault/ {print $1}')/status");
}

impl Site {
    fn new(record: &Path) -> Self {
        let machine = Machine::new();
        // In the guest, this name leads to this machine.
        let init =
            Init { name: Some("cloud".into()), host: Some("localhost".into()), ..Init::default() };
        let mut cloud = Node::init(program(), &machine.folder.path().join("cloud"), init).unwrap();
        assert!(cloud.site.settings().unwrap().listen.is_loopback());
        cloud.up().unwrap();
        let station = cloud.add(Role::Reader, "station", "#").unwrap();
        let frames =
            Recording::open(record).unwrap().take(120).map(|it| it.unwrap().as_bytes().into());
        let (reader, frames) = (Reader::open(&station, &["#"]).unwrap(), frames.collect());
        Self { cloud, machine, station, reader, frames }
    }

    fn here(&self) -> &Path {
        self.machine.folder.path()
    }

    fn join(&self, guest: &mut Guest, name: &str, vault: &str) {
        let token =
            fs::read_to_string(self.cloud.add(Role::Gateway, name, "ward1/#").unwrap()).unwrap();
        let port = self.machine.port;
        guest.run(&format!("echo '{token}' >token"));
        guest.run(&format!(
            "sealmq init --site {name} --join token --tls-port {port} --vault {vault}"
        ));
        guest.run(&format!("sed -i 's/^#listen/listen/' {name}/sealmq.toml && sync"));
        start(guest, name);
    }

    fn add_device(&self, gateway: &str, name: &str, flags: &str) -> PathBuf {
        let rights = format!("-t {TOPIC} --suite aes-256-gcm --out {name} {flags}");
        run(
            self.here(),
            format!("device add {name} --site cloud --gateway {gateway} {rights}").trim(),
        );
        self.here().join(name)
    }

    /// Gives the last reading's identity.
    fn stream_ecg(&mut self, device: &Path) -> Origin {
        let device = Device::open(device).unwrap();
        let frames = self.frames.iter().map(|frame| (TOPIC, &frame[..]));
        let last = device.publish_all(frames, Default::default()).unwrap().unwrap();
        device.flush(PATIENCE).unwrap();
        for (frame, sequence) in self.frames.iter().zip(0..) {
            assert_eq!(&receive(&mut self.reader, Origin { sequence, ..last }), frame);
        }
        last
    }

    /// Searches until it finds plaintext, or `most` times, and says how many times that was.
    fn search_while_streaming(
        &mut self,
        guest: &Guest,
        folder: &Path,
        most: usize,
    ) -> (Found, usize) {
        self.stream_ecg(folder);
        let (device, done) = (Device::open(folder).unwrap(), AtomicBool::new(false));
        let (long, needle) =
            (self.frames[9].repeat((400 << 10) / self.frames[9].len()), &self.frames[9][200..232]);
        let (caught, last) = std::thread::scope(|scope| {
            let sender = scope.spawn(|| {
                loop {
                    let origin = device.publish(TOPIC, &long).unwrap();
                    device.flush(PATIENCE).unwrap();
                    if done.load(Relaxed) {
                        break origin;
                    }
                }
            });
            let caught = (1..=most).find(|_| guest.search(&[needle])[0]);
            done.store(true, Relaxed);
            (caught, sender.join().unwrap())
        });
        assert_eq!(receive(&mut self.reader, last), long);

        // A new policy or channel key wipes a stream's ciphers, so the search is for the newest.
        drop(device);
        let origin = self.stream_ecg(folder);
        let found = guest.search(&self.keys(folder, origin));
        let found = Found {
            device_secret: found[0],
            stream_cipher: found[1],
            channel_cipher: found[2],
            any_key: found.contains(&true),
            plaintext: caught.is_some(),
        };
        (found, caught.unwrap_or(most))
    }

    /// The starts of the device's secret, the ciphers' keys on either side of the vault for the
    /// reading `origin`, and every key that those descend from.
    fn keys(&self, device: &Path, origin: Origin) -> Vec<[u8; 16]> {
        let (device, suite) = (identity(device), [Suite::Aes256Gcm as u8]);
        let (secret, gateway) =
            (&device.credentials().secrets[0], &device.credentials().membership.home);
        let stream = keys::stream_key(secret, origin);
        let channel = keys::channel_keys(&self.cloud, &identity(&self.station), &gateway.signing);
        let log = keys::files(&self.cloud.site.broker_folder());
        let identity =
            [&origin.device.to_be_bytes()[..], &origin.stream, &origin.sequence.to_be_bytes()]
                .concat();
        // In a channel envelope, the salt and a counter come just before the origin.
        let salt = &log[memchr::memmem::find(&log, &identity).unwrap() - 16..][..12];
        let ciphers = [
            kdf(&stream, "cipher", &[&suite]),
            kdf(channel.last().unwrap(), "cipher", &[&suite, salt]),
        ];
        let keys = [&[*secret.secret.expose()][..], &ciphers, &[stream], &channel].concat();
        keys.iter().map(|key| *key.first_chunk().unwrap()).collect()
    }
}

fn start(guest: &mut Guest, name: &str) {
    guest.run(&format!("rm -f {name}.log; sealmq up --site {name} >{name}.log 2>&1 &"));
    guest.run(&format!(
        "until grep -qs ready {name}.log || ! kill -0 $!; do sleep 0.1; done; kill -0 $!"
    ));
}

/// Passes over notices, of which the outages make several, and earlier messages.
fn receive(reader: &mut Reader, origin: Origin) -> Vec<u8> {
    loop {
        match reader.recv_timeout(PATIENCE).unwrap().expect("no message came") {
            Event::Message(message) if message.origin == origin => return message.payload,
            _ => reader.commit().unwrap(),
        }
    }
}
