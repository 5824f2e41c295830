//! Adding a device that is built on the C library.

use anyhow::{Context, Result, bail};
use sealmq_seal::device::{DeviceSecret, StoredState};
use sealmq_seal::enrol::Membership;
use sealmq_store::{Folder, replace_whole};
use sealmq_vault::admin::{Answer, Command, Issued};

use crate::handover::{check_vacant, make_keys};
use crate::{Newcomer, Site};

impl Site {
    /// Adds a device with a pre-shared secret. Its folder gets `state`, the bytes that it starts
    /// from, and `sealmq_identity.h`, which has those and where to connect.
    pub fn add_firmware(&self, mut newcomer: Newcomer) -> Result<()> {
        check_vacant(&newcomer.out, newcomer.member.role)?;
        let port = self.settings()?.plain_port;
        newcomer.preshared = true;
        // It neither signs nor uses TLS, so nobody keeps the other halves of these.
        make_keys(&mut newcomer);
        let Newcomer { member, out, .. } = newcomer;
        let secret = member.preshared.clone().context("no secret was made")?;
        let issued = match self.admin(&Command::Add(vec![member]))? {
            Answer::Added(mut issued) => issued.pop(),
            _ => None,
        };
        let Some(Issued::Card(membership, _)) = issued else { bail!("the vault gave no card") };

        let mut state = [0; StoredState::LEN];
        let secret = DeviceSecret { device: membership.id, epoch: 1, secret };
        StoredState { secret, starts: 0 }.write(&mut state);
        let write = || {
            let folder = Folder::open(&out)?;
            replace_whole(&folder, "state", &state)?;
            replace_whole(
                &folder,
                "sealmq_identity.h",
                header(&membership, port, &state).as_bytes(),
            )
        };
        write().with_context(|| {
            let (name, out) = (&membership.name, out.display());
            format!(
                "{name} was added, but {out} cannot be written\nhint: revoke it, and add it again"
            )
        })
    }
}

fn header(membership: &Membership, port: Option<u16>, state: &[u8]) -> String {
    let Membership { name, home, .. } = membership;
    let bytes: Vec<_> = state.iter().map(|byte| format!("{byte:#04x}")).collect();
    let lines: Vec<_> = bytes.chunks(12).map(|line| line.join(", ")).collect();
    let port = match port {
        Some(port) => format!("#define SEALMQ_PORT {port}"),
        None => "// The node had no plain_port when this was written.".into(),
    };
    format!(
        "// One device's identity. It holds a secret: keep it out of version control.
#define SEALMQ_NAME {name:?}
#define SEALMQ_GATEWAY {:?}
#define SEALMQ_HOST {:?}
{port}
#define SEALMQ_FIRST_STATE {{ \\\n    {} }}
",
        home.name,
        home.host,
        lines.join(", \\\n    ")
    )
}
