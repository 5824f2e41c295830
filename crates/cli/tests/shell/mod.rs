//! Runs `sealmq` as an operator would, in a temporary folder.

#![allow(dead_code)] // Each test program uses its own part of this.

use std::io::{BufRead, BufReader, Read};
use std::path::{Path, PathBuf};
use std::process::{Command, Output, Stdio};

use sealmq_lab::rig::{self, Node};
use sealmq_node::Site;
use tempfile::TempDir;

pub const PROGRAM: &str = env!("CARGO_BIN_EXE_sealmq");

pub struct Shell {
    folder: TempDir,
    /// All the environment that a command gets. A later entry replaces an earlier one.
    pub environment: Vec<(String, String)>,
}

impl Shell {
    pub fn new() -> Self {
        Self { folder: tempfile::tempdir().unwrap(), environment: Vec::new() }
    }

    pub fn set(&mut self, name: &str, value: &str) {
        self.environment.push((name.into(), value.into()));
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn read(&self, name: &str) -> Vec<u8> {
        std::fs::read(self.path(name)).unwrap()
    }

    pub fn write(&self, name: &str, bytes: impl AsRef<[u8]>) {
        std::fs::write(self.path(name), bytes).unwrap();
    }

    /// Runs a command that must succeed, and gives its output.
    #[track_caller]
    pub fn ok(&self, line: &str) -> String {
        let Output { status, stdout, stderr } = self.run(line);
        assert!(status.success(), "{line}: {}", String::from_utf8_lossy(&stderr));
        String::from_utf8(stdout).unwrap()
    }

    /// Runs a command that must fail, name `cause` and end in a hint.
    #[track_caller]
    pub fn fails(&self, line: &str, cause: &str) {
        let output = self.run(line);
        let error = String::from_utf8(output.stderr).unwrap();
        assert_eq!(output.status.code(), Some(1), "{line}: {error}");
        assert!(error.contains(cause), "{line}: expected {cause:?} in: {error}");
        assert!(error.lines().last().unwrap().starts_with("hint: "), "{line}: {error}");
    }

    pub fn run(&self, line: &str) -> Output {
        let mut command = Command::new(PROGRAM);
        command.args(line.split_whitespace()).current_dir(&self.folder);
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut child = command.env_clear().envs(self.environment.clone()).spawn().unwrap();
        // Input ends at the first output, which stops an `up` that should not have started.
        let (mut output, mut stdout) = (BufReader::new(child.stdout.take().unwrap()), Vec::new());
        output.fill_buf().unwrap();
        drop(child.stdin.take());
        output.read_to_end(&mut stdout).unwrap();
        Output { stdout, ..child.wait_with_output().unwrap() }
    }

    /// Makes the site `site` on a free port.
    #[track_caller]
    pub fn init(&self, site: &str, flags: &str) {
        self.ok(&format!("init --site {site} --tls-port {} {flags}", rig::free_port().unwrap()));
    }

    pub fn up(&self, site: &str) -> Node {
        let mut node = Node::at(Path::new(PROGRAM), Site::open(&self.path(site)).unwrap()).unwrap();
        let environment: Vec<_> = self.environment.iter().map(|(a, b)| (&**a, &**b)).collect();
        node.up_with(&environment).unwrap();
        node
    }

    /// The site's identities, as JSON.
    pub fn members(&self, site: &str) -> Vec<serde_json::Value> {
        serde_json::from_str(&self.ok(&format!("list --json --site {site}"))).unwrap()
    }
}
