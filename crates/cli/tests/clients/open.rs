//! Real clients on `sealmq broker --open`.

use std::io::{BufRead, BufReader, Lines};
use std::process::{Child, ChildStdout, Command, Stdio};

use tempfile::TempDir;

use crate::common::{rig, sealmq, stdout};
use crate::{MQTT_JS, PAHO, mosquitto, output, script};

const VERSIONS: [&str; 2] = ["311", "5"];

#[test]
fn mosquitto_gets_each_message_at_the_lower_of_the_two_qos_levels() {
    let broker = Broker::start();
    for (version, granted) in VERSIONS.into_iter().flat_map(|it| [0, 1, 2].map(|qos| (it, qos))) {
        let mut sub = broker.subscribe(&format!("-V {version} -t ward/+ -q {granted}"));
        for qos in 0..3 {
            broker.run(&format!("pub -V {version} -t ward/bed -q {qos} -m at{qos}"));
            assert_eq!(sub.message(), format!("ward/bed,{},0,at{qos}", qos.min(granted)));
        }
    }
}

#[test]
fn mosquitto_sets_replaces_and_clears_a_retained_value() {
    let broker = Broker::start();
    for version in VERSIONS {
        let publish = |words| broker.run(&format!("pub -V {version} -t bed -q 1 {words}"));
        let subscribe = || broker.subscribe(&format!("-V {version} -t bed -q 1"));
        publish("-r -m old");
        publish("-r -m new");
        assert_eq!(subscribe().message(), "bed,1,1,new");
        publish("-r -n");
        let mut late = subscribe();
        publish("-m live");
        assert_eq!(late.message(), "bed,1,0,live");
    }
}

#[test]
fn mosquitto_leaves_a_will_only_when_it_dies() {
    let broker = Broker::start();
    for version in VERSIONS {
        let mut watcher = broker.subscribe("-V 5 -t will -q 1");
        let will = format!("-V {version} -t other --will-topic will --will-qos 1 --will-payload");
        broker.run(&format!("pub {will} left -q 1 -n"));
        drop(broker.subscribe(&format!("{will} died")));
        assert_eq!(watcher.message(), "will,1,0,died");
    }
}

#[test]
fn a_session_its_queue_and_retained_values_survive_sigkill() {
    for version in VERSIONS {
        let mut broker = Broker::start();
        let session = format!("sub -V {version} -c -i station -q 2");
        broker.run(&format!("{session} -t ward/# -E"));
        broker.run(&format!("pub -V {version} -t ward/bed -q 1 -m first -r"));
        broker.run(&format!("pub -V {version} -t ward/bed -q 2 -m second"));
        broker.kill_and_restart();
        // This one arrives only if the subscription itself was kept.
        broker.run(&format!("pub -V {version} -t ward/bed -q 2 -m third"));
        assert_eq!(broker.run(&format!("{session} -t other -C 3 -W 60")), "first\nsecond\nthird\n");
        assert_eq!(broker.subscribe("-t ward/bed -q 1").message(), "ward/bed,1,1,first");
    }
}

#[test]
fn a_shared_subscription_gives_each_message_to_one_member() {
    for version in VERSIONS {
        let broker = Broker::start();
        let words = format!("-V {version} -t $share/desk/ward/# -t end -q 1");
        let members = [(); 2].map(|()| broker.subscribe(&words));
        for index in 0..20 {
            broker.run(&format!("pub -t ward/bed -q 1 -m {index:02}"));
        }
        broker.run("pub -t end -q 1 -n");
        let shares = members.map(|mut member| {
            let messages = std::iter::repeat_with(|| member.message());
            messages.take_while(|it| !it.starts_with("end")).collect::<Vec<_>>()
        });
        assert!(shares.iter().all(|share| !share.is_empty()), "{shares:?}");
        let mut all = shares.concat();
        all.sort();
        assert_eq!(all, (0..20).map(|it| format!("ward/bed,1,0,{it:02}")).collect::<Vec<_>>());
    }
}

#[test]
fn mosquitto_rr_gets_the_answer_to_its_request() {
    let broker = Broker::start();
    let mut server = broker.subscribe("-V 5 -t pump -F %R,%D,%p");
    let ask = "rr -t pump -e desk/7 -m rate? -D publish correlation-data 42 -F %D,%p -W 60";
    let mut asker = Process::spawn(&mut mosquitto(broker.port, ask));
    assert_eq!(server.message(), "desk/7,42,rate?");
    broker.run("pub -V 5 -t desk/7 -m 12 -D publish correlation-data 42");
    assert_eq!(asker.line(), "42,12");
}

#[test]
fn paho_works_over_tcp_and_websocket() {
    ["tcp", "websockets"].into_iter().for_each(|transport| tour(PAHO, transport));
}

#[test]
fn mqtt_js_works_over_tcp_and_websocket() {
    ["mqtt", "ws"].into_iter().for_each(|scheme| tour(MQTT_JS, scheme));
}

/// A retained value, each QoS, a large message, MQTT 5's properties and a will.
fn tour(client: [&str; 2], transport: &str) {
    for version in VERSIONS {
        let broker = Broker::start();
        let seen = script(client, &["tour", &broker.port.to_string(), version, transport]);
        let request =
            if version == "5" { "tour/request 1 0 rate?\nanswers 42 unit bpm\n" } else { "" };
        let expected = format!(
            "tour/retained 1 1 kept\ntour/qos 0 0 at 0\ntour/qos 1 0 at 1\ntour/qos 2 0 at 2\n\
             tour/large 1 0 LARGE\n{request}tour/will 1 0 gone\n"
        );
        let seen = seen.replace(&"0123456789".repeat(20_000), "LARGE");
        assert_eq!(seen, expected, "version {version} over {transport}");
    }
}

struct Broker {
    process: Process,
    port: u16,
    folder: TempDir,
}

/// A process whose output is read line by line. Dropping it sends SIGKILL.
struct Process {
    child: Child,
    lines: Lines<BufReader<ChildStdout>>,
}

impl Broker {
    fn start() -> Self {
        let (folder, port) = (TempDir::new().unwrap(), rig::free_port().unwrap());
        Self { process: Self::launch(&folder, port), port, folder }
    }

    fn launch(folder: &TempDir, port: u16) -> Process {
        let words = format!("broker --open {port} --data data");
        let mut process = Process::spawn(&mut sealmq(folder.path(), &words));
        assert!(process.line().contains("ready"));
        process
    }

    fn kill_and_restart(&mut self) {
        self.process.kill();
        self.process = Self::launch(&self.folder, self.port);
    }

    fn run(&self, words: &str) -> String {
        stdout(output(&mut mosquitto(self.port, words)))
    }

    /// Starts `mosquitto_sub`, and waits until it is subscribed.
    fn subscribe(&self, words: &str) -> Process {
        let format = if words.contains("-F") { "" } else { "-F %t,%q,%r,%p" };
        let words = format!("sub -d -W 60 {format} {words}");
        let mut process = Process::spawn(&mut mosquitto(self.port, &words));
        while !process.line().starts_with("Subscribed") {}
        process
    }
}

impl Process {
    fn spawn(command: &mut Command) -> Self {
        let mut child = command.stdout(Stdio::piped()).stderr(Stdio::inherit()).spawn().unwrap();
        Self { lines: BufReader::new(child.stdout.take().unwrap()).lines(), child }
    }

    fn line(&mut self) -> String {
        self.lines.next().expect("the process has ended").unwrap()
    }

    /// The next line of `mosquitto_sub -d` that is not about the protocol.
    fn message(&mut self) -> String {
        std::iter::repeat_with(|| self.line()).find(|line| !line.starts_with("Client ")).unwrap()
    }

    fn kill(&mut self) {
        drop((self.child.kill(), self.child.wait()));
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
    }
}
