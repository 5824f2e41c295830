//! The root key's stores, against SoftHSM2 and `moto_server`. Both must be on `PATH`.

mod shell;

use std::path::Path;
use std::process::Command;

use shell::Shell;

const PIN_VARIABLE: &str = "SEALMQ_PKCS11_PIN";
const PIN: &str = "pin-of-the-ward";
const CHECK: &str = "root-key show --check --site site";
const UP: &str = "up --site site --until-stdin-closes";

/// Makes a token of the shell's own, and gives the flags that name it.
fn token(shell: &mut Shell) -> String {
    let (tokens, config) = (shell.path("tokens"), shell.path("softhsm2.conf"));
    std::fs::create_dir_all(&tokens).unwrap();
    shell.write("softhsm2.conf", format!("directories.tokendir = {}\n", tokens.display()));
    shell.set("SOFTHSM2_CONF", config.to_str().unwrap());
    shell.set(PIN_VARIABLE, PIN);
    let made = Command::new("softhsm2-util")
        .args(["--init-token", "--free", "--label", "ward", "--so-pin", "officer", "--pin", PIN])
        .env("SOFTHSM2_CONF", config)
        .output();
    assert!(made.expect("softhsm2-util is on PATH").status.success());
    let modules = ["/usr/lib/softhsm", "/usr/lib64/pkcs11", "/usr/local/lib/softhsm"]
        .map(|folder| format!("{folder}/libsofthsm2.so"));
    let module = modules.iter().find(|path| Path::new(path).exists()).expect("SoftHSM2's module");
    format!("pkcs11 --pkcs11-module {module} --pkcs11-token ward")
}

/// The key in a site that keeps it in a file.
fn bare_key(shell: &Shell) -> Vec<u8> {
    shell.read("site/root-key").last_chunk::<32>().unwrap().into()
}

fn holds(bytes: &[u8], part: &[u8]) -> bool {
    bytes.windows(part.len()).any(|window| window == part)
}

/// Changes the node's name in the wrap's context.
fn rename_owner(shell: &Shell) {
    let mut file = shell.read("site/root-key");
    let at = file.windows(9).position(|window| window == b"authority").unwrap();
    file[at] = b'A';
    shell.write("site/root-key", file);
}

#[test]
fn a_file_is_the_default_and_its_loss_is_explained() {
    let shell = Shell::new();
    shell.init("site", "");
    assert_eq!(shell.ok(CHECK), "the root key is in the file `root-key`, unwrapped\nit unwraps\n");
    shell.write("site/root-key", "");
    shell.fails(UP, "sealmq restore");
}

#[test]
fn a_flag_for_another_store_is_never_ignored() {
    let shell = Shell::new();
    shell.fails("init --site site --kms-key alias/ward", "use `--root-key kms`");
    shell.fails("init --site site --pkcs11-token ward", "use `--root-key pkcs11`");
    shell.fails("init --site site --root-key kms", "no KMS key is named");
    shell.fails("init --site site --root-key pkcs11 --pkcs11-token ward", "no token is named");
    assert!(!shell.path("site").exists());
}

#[test]
fn a_site_starts_on_a_token_and_serves() {
    let mut shell = Shell::new();
    let token = token(&mut shell);
    shell.environment.retain(|(name, _)| name != PIN_VARIABLE);
    shell.write("pin", format!("{PIN}\n"));
    shell.init("site", &format!("--root-key {token} --pkcs11-pin-file pin"));
    assert!(shell.ok(CHECK).contains("the key `sealmq-root` on the PKCS#11 token `ward`"));
    assert!(!holds(&shell.read("site/root-key"), PIN.as_bytes()));
    let _node = shell.up("site");
    shell.ok("device add bed --site site --topic w/# --out bed");
    shell.ok("pub --identity bed -t w/hr -m 72");

    let written = ["site/root-key", "site/vault/records.redb"].map(|name| shell.read(name));
    shell.ok("root-key move --site site --to file");
    assert!(!holds(&written.concat(), &bare_key(&shell)));
}

#[test]
fn each_fault_of_a_token_is_named() {
    let mut shell = Shell::new();
    let flags = token(&mut shell);
    shell.init("site", &format!("--root-key {flags}"));
    let wrap = shell.read("site/root-key");
    let move_to = "root-key move --site site --to";
    shell.fails(&format!("{move_to} {flags}2"), "no token is called `ward2`");
    let absent = "pkcs11 --pkcs11-module absent.so --pkcs11-token ward";
    shell.fails(&format!("{move_to} {absent}"), "cannot load the PKCS#11 module");
    assert_eq!(shell.read("site/root-key"), wrap);

    shell.set(PIN_VARIABLE, "");
    shell.fails(UP, "needs its PIN");
    shell.set(PIN_VARIABLE, "not-the-pin");
    shell.fails(UP, "the PIN for the token `ward` is wrong");
    shell.fails(&format!("init --site other --root-key {flags}"), "is wrong");
    assert!(!shell.path("other").exists());

    shell.set(PIN_VARIABLE, PIN);
    rename_owner(&shell);
    shell.fails(UP, "does not open this wrap");
    std::fs::remove_dir_all(shell.path("tokens")).unwrap();
    token(&mut shell);
    shell.fails(UP, "has no AES key called `sealmq-root`");
}

#[test]
fn a_backup_restores_without_the_old_token() {
    let mut shell = Shell::new();
    let flags = token(&mut shell);
    shell.set("SEALMQ_BACKUP_PASSPHRASE", "six rather random words");
    shell.init("old", &format!("--root-key {flags}"));
    let members = shell.members("old");
    shell.ok("backup --site old --out node.age");
    std::fs::remove_dir_all(shell.path("tokens")).unwrap();
    assert!(shell.ok("restore node.age --site site").contains("in the file `root-key`"));
    assert_eq!(shell.members("site"), members);

    token(&mut shell);
    shell.ok(&format!("restore node.age --site wrapped --root-key {flags}"));
    assert_eq!(shell.members("wrapped"), members);
    assert!(!holds(&shell.read("wrapped/root-key"), &bare_key(&shell)));
}

#[cfg(feature = "kms")]
mod kms {
    use std::io::{Read, Write};
    use std::net::{TcpListener, TcpStream};
    use std::process::{Child, Stdio};

    use base64::prelude::{BASE64_STANDARD, Engine};
    use sealmq_lab::rig::{self, Signal};
    use serde_json::{Value, json};

    use super::*;

    /// A `moto_server` on loopback, with one key.
    struct Moto {
        server: Child,
        port: u16,
        arn: String,
    }

    impl Moto {
        fn start(shell: &mut Shell) -> Self {
            let port = rig::free_port().unwrap();
            for (name, value) in [
                ("AWS_ACCESS_KEY_ID", "dummy"),
                ("AWS_SECRET_ACCESS_KEY", "dummy"),
                ("AWS_EC2_METADATA_DISABLED", "true"),
                ("AWS_CONFIG_FILE", "/dev/null"),
                ("AWS_SHARED_CREDENTIALS_FILE", "/dev/null"),
                ("NO_PROXY", "127.0.0.1"),
            ] {
                shell.set(name, value);
            }
            aim(shell, port);
            let server = Command::new("moto_server")
                .args(["-H", "127.0.0.1", "-p", &port.to_string()])
                .envs(shell.environment.clone())
                .stdout(Stdio::null())
                .stderr(Stdio::null())
                .spawn();
            let server = server.expect("moto_server is on PATH");
            let mut moto = Self { server, port, arn: String::new() };
            rig::wait_for(|| TcpStream::connect(("127.0.0.1", port)).ok()).unwrap();
            moto.arn =
                moto.kms("CreateKey", json!({}))["KeyMetadata"]["Arn"].as_str().unwrap().into();
            moto
        }

        fn flags(&self) -> String {
            format!("kms --kms-key {}", self.arn)
        }

        fn kms(&self, action: &str, request: Value) -> Value {
            let headers = format!(
                "X-Amz-Target: TrentService.{action}\r\nContent-Type: application/x-amz-json-1.1"
            );
            serde_json::from_str(&self.post("/", "kms", &headers, &request.to_string()))
                .unwrap_or_default()
        }

        fn iam(&self, query: &str) -> String {
            let headers = "Content-Type: application/x-www-form-urlencoded";
            self.post(
                "/",
                "iam",
                headers,
                &format!("Version=2010-05-08&UserName=node&Action={query}"),
            )
        }

        /// moto routes by the credential's scope, and checks no signature until it is told to.
        fn post(&self, path: &str, service: &str, headers: &str, body: &str) -> String {
            let mut stream = TcpStream::connect(("127.0.0.1", self.port)).unwrap();
            let request = format!(
                "POST {path} HTTP/1.0\r\nHost: 127.0.0.1\r\n{headers}\r\nAuthorization: AWS4-HMAC-SHA256 \
                 Credential=dummy/20250101/eu-west-1/{service}/aws4_request, SignedHeaders=host, \
                 Signature=0\r\nContent-Length: {}\r\n\r\n{body}",
                body.len()
            );
            stream.write_all(request.as_bytes()).unwrap();
            let mut response = String::new();
            stream.read_to_string(&mut response).unwrap();
            assert_eq!(response.split(' ').nth(1), Some("200"), "{response}");
            response.split_once("\r\n\r\n").unwrap().1.into()
        }
    }

    impl Drop for Moto {
        fn drop(&mut self) {
            drop((self.server.kill(), self.server.wait()));
        }
    }

    fn aim(shell: &mut Shell, port: u16) {
        for name in ["AWS_ENDPOINT_URL", "AWS_ENDPOINT_URL_KMS"] {
            shell.set(name, &format!("http://127.0.0.1:{port}"));
        }
    }

    #[test]
    fn the_key_moves_between_any_two_stores() {
        let mut shell = Shell::new();
        let (moto, token) = (Moto::start(&mut shell), token(&mut shell));
        shell.init("site", "");
        let (key, members, kms) = (bare_key(&shell), shell.members("site"), moto.flags());
        for to in [&*kms, &token, "file", &token, &kms, "file"] {
            shell.ok(&format!("root-key move --site site --to {to}"));
            assert_eq!(holds(&shell.read("site/root-key"), &key), to == "file");
            assert_eq!(shell.members("site"), members);
        }
    }

    #[test]
    fn an_outage_stops_neither_a_node_nor_its_vault_from_restarting() {
        let mut shell = Shell::new();
        let moto = Moto::start(&mut shell);
        shell.set("SEALMQ_LOG", "trace");
        shell.init("site", "");
        let key = BASE64_STANDARD.encode(bare_key(&shell));
        shell.ok(&format!("root-key move --site site --to {}", moto.flags()));
        let mut node = shell.up("site");
        drop(moto);
        let [_, vault, _] = node.processes().unwrap();
        rig::signal(vault, Signal::KILL).unwrap();
        rig::wait_for(|| node.processes().ok().filter(|now| now[1] != vault)).unwrap();
        shell.ok("device add bed --site site --topic w/# --out bed");
        shell.ok("pub --identity bed -t w/hr -m 72");
        node.stop().unwrap();
        assert!(!node.log().contains(&key));
        shell.fails(UP, "cannot reach AWS KMS");
    }

    #[test]
    fn each_fault_of_a_kms_is_named() {
        let mut shell = Shell::new();
        let moto = Moto::start(&mut shell);
        moto.kms("CreateAlias", json!({"AliasName": "alias/ward", "TargetKeyId": moto.arn}));
        shell.fails("init --site site --root-key kms --kms-key alias/ward", "no AWS region");
        shell.set("AWS_REGION", "eu-west-1");
        shell.fails("init --site site --root-key kms --kms-key alias/absent", "does not exist");
        shell.init("site", "--root-key kms --kms-key alias/ward");
        // The stored ARN decides the region from here on.
        shell.set("AWS_REGION", "us-east-1");
        let shown = shell.ok(CHECK);
        assert!(shown.contains(&moto.arn) && shown.contains("sealmq:node=authority"), "{shown}");

        moto.kms("DisableKey", json!({"KeyId": moto.arn}));
        shell.fails(UP, "aws kms enable-key");
        moto.kms("EnableKey", json!({"KeyId": moto.arn}));
        shell.ok(CHECK);
        rename_owner(&shell);
        shell.fails(UP, "does not open this wrap");

        let silent = TcpListener::bind("127.0.0.1:0").unwrap();
        aim(&mut shell, silent.local_addr().unwrap().port());
        shell.fails(UP, "cannot reach AWS KMS");
    }

    #[test]
    fn a_wrap_that_may_not_be_opened_does_not_replace_the_key() {
        let mut shell = Shell::new();
        let moto = Moto::start(&mut shell);
        moto.iam("CreateUser");
        let user = moto.iam("CreateAccessKey");
        let field =
            |tag| user.split(&format!("<{tag}>")).nth(1).unwrap().split('<').next().unwrap();
        shell.set("AWS_ACCESS_KEY_ID", field("AccessKeyId"));
        shell.set("AWS_SECRET_ACCESS_KEY", field("SecretAccessKey"));
        let allow = |action: &str| {
            let check_after =
                |calls| moto.post("/moto-api/reset-auth", "", "Content-Type: text/plain", calls);
            let statement =
                json!({"Effect": "Allow", "Action": format!("kms:{action}"), "Resource": "*"});
            let policy = json!({"Version": "2012-10-17", "Statement": [statement]});
            check_after("inf");
            moto.iam(&format!("PutUserPolicy&PolicyName={action}&PolicyDocument={policy}"));
            check_after("0");
        };
        shell.init("site", "");
        let (file, to_kms) = (
            shell.read("site/root-key"),
            format!("root-key move --site site --to {}", moto.flags()),
        );
        allow("Encrypt");
        shell.fails(&to_kms, "allowed kms:Decrypt");
        assert_eq!(shell.read("site/root-key"), file);
        allow("Decrypt");
        shell.ok(&to_kms);
        shell.ok(CHECK);
    }
}
