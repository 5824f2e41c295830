//! The demo's monitor, with a user of each role and made-up patients.

use anyhow::Result;
use sealmq_lab::rig::Node;
use sealmq_monitor::access::{Role, Wards};
use sealmq_monitor::store::{random_text, users::Password};

use crate::monitoring;

const USERS: [(&str, Role); 4] = [
    ("nurse", Role::Clinician),
    ("admin", Role::Administrator),
    ("auditor", Role::Auditor),
    ("wall", Role::Display),
];
const FIRST_NAMES: [&str; 8] = ["Ada", "Bruno", "Chen", "Dara", "Emeka", "Freya", "Goran", "Hana"];
const LAST_NAMES: [&str; 5] = ["Example", "Sample", "Specimen", "Mock", "Standin"];
/// Each takes two syncs, so a large demo names only its first beds.
const NAMED: usize = FIRST_NAMES.len() * LAST_NAMES.len();

/// It stops when this is dropped.
pub struct Dashboard {
    _process: sealmq_lab::monitor::Process,
}

impl Dashboard {
    pub fn start(node: &Node, beds: &[String], port: Option<u16>) -> Result<Self> {
        let (store, actor) = (monitoring::site_store(&node.site)?, monitoring::operator());
        let password: String =
            random_text().chars().filter(char::is_ascii_alphanumeric).take(14).collect();
        let hash = Password::new(&password)?;
        for (name, role) in USERS {
            store.add_user(&actor, name, role, &Wards::all())?;
            store.set_password(&actor, name, &hash)?;
        }
        for (number, bed) in beds.iter().take(NAMED).enumerate() {
            let (first, last) =
                (FIRST_NAMES[number % FIRST_NAMES.len()], LAST_NAMES[number % LAST_NAMES.len()]);
            store.admit(
                &actor,
                "ward1",
                &format!("{first} {last}"),
                &format!("DEMO-{}", 1001 + number),
                bed,
            )?;
        }
        let (site, port) = (node.site.folder(), port.unwrap_or(0));
        let process = sealmq_lab::monitor::Process::start(
            &node.program,
            &["--site".as_ref(), site.as_ref()],
            port,
        )?;
        println!("dashboard  {}/", process.address);
        println!("sign in    as nurse, admin, auditor or wall, with the password {password}");
        println!("           (its certificate is self-signed, so the browser will ask)\n");
        Ok(Self { _process: process })
    }
}
