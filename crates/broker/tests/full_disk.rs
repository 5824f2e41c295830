//! Writes that really fail. The limit on file size is the whole process's, so this test has its own.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use sealmq_broker::{AlarmKind, Config, Handle, Retention, Server};
use sealmq_mqtt::{Connect, Publish, QoS, Version};

const MESSAGES: u16 = 300;
/// Only a test that has already failed waits this long.
const PATIENCE: Duration = Duration::from_secs(60);

#[test]
fn publishers_wait_for_room_and_nothing_that_was_acknowledged_is_lost() {
    signal_hook::flag::register(signal_hook::consts::SIGXFSZ, Arc::default()).unwrap();
    let folder = tempfile::tempdir().unwrap();
    // Segments are then 256 KB, so the writes also cross from one to the next.
    let retention = Retention { max_bytes: 4_096_000, ..Retention::default() };
    let data = Some(folder.path().into());
    let config = Config { data, retention, ..Config::open("127.0.0.1:0".parse().unwrap()) };
    let broker = Server::bind(config.clone()).unwrap().start().unwrap();
    let mut stream = TcpStream::connect(broker.addresses().plain.unwrap()).unwrap();
    stream.set_read_timeout(Some(PATIENCE)).unwrap();
    let mut bytes = Vec::new();
    Connect::new(Version::V311, "pump").encode(&mut bytes).unwrap();
    stream.write_all(&bytes).and_then(|()| stream.read_exact(&mut [0; 4])).unwrap();

    let usual = getrlimit(Resource::Fsize);
    let is_full =
        |broker: &Handle| broker.status().alarms.iter().any(|it| it.kind == AlarmKind::DiskFull);
    for (round, room) in [0, 10_000].into_iter().enumerate() {
        bytes.clear();
        for id in 1..=MESSAGES {
            let topic = format!("{round}/{id}");
            let publish = Publish {
                qos: QoS::AtLeastOnce,
                id,
                retain: true,
                ..Publish::new(&topic, &[7; 1000])
            };
            publish.encode(Version::V311, &mut bytes).unwrap();
        }
        setrlimit(Resource::Fsize, Rlimit { current: Some(room), ..usual }).unwrap();
        let (mut writer, input) = (stream.try_clone().unwrap(), bytes.clone());
        let writer = thread::spawn(move || writer.write_all(&input));
        let (began, mut steady) = (Instant::now(), 0);
        // The alarm outlasts several retries.
        while steady < 80 && began.elapsed() < PATIENCE {
            steady = if is_full(&broker) { steady + 1 } else { 0 };
            thread::sleep(Duration::from_millis(10));
        }
        stream.set_read_timeout(Some(Duration::from_millis(1))).unwrap();
        let early = stream.peek(&mut [0; 4]).is_ok();
        setrlimit(Resource::Fsize, usual).unwrap();
        assert!(steady == 80 && !early, "it did not push back");

        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        stream.read_exact(&mut vec![0; 4 * usize::from(MESSAGES)]).unwrap();
        writer.join().unwrap().unwrap();
    }
    assert!(!is_full(&broker));
    broker.stop().unwrap();

    std::fs::remove_file(folder.path().join("checkpoint")).unwrap();
    let broker = Server::bind(config).unwrap().start().unwrap();
    let status = broker.status();
    assert_eq!((status.retained, status.counters.damaged_bytes), (2 * usize::from(MESSAGES), 0));
    broker.stop().unwrap();
}
