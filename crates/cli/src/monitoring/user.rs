//! `user`.

use anyhow::Result;
use clap::{Args, Subcommand};
use sealmq_monitor::Store;
use sealmq_monitor::access::{Role, Wards};
use sealmq_monitor::store::users::{Change, Password};
use zeroize::Zeroizing;

use super::{StoreFlags, operator};
use crate::shared;

#[derive(Subcommand)]
pub enum User {
    /// Add a user, and print a link that sets their password
    Add {
        #[command(flatten)]
        user: Named,
        /// clinician, display, administrator or auditor
        #[arg(long)]
        role: Role,
        /// The first level of a ward's topics, or '*' for all; may be repeated
        #[arg(long, required = true)]
        ward: Vec<String>,
        #[command(flatten)]
        password: PasswordFlag,
    },
    /// List the users
    List {
        #[command(flatten)]
        store: StoreFlags,
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Change a user's role or wards
    Change {
        #[command(flatten)]
        user: Named,
        /// clinician, display, administrator or auditor
        #[arg(long, required_unless_present = "ward")]
        role: Option<Role>,
        /// The first level of a ward's topics, or '*' for all; may be repeated
        #[arg(long)]
        ward: Vec<String>,
    },
    /// Shut a user out, at once
    Disable(Named),
    /// Let a disabled user in again
    Enable(Named),
    /// End a user's password, and print a link that sets a new one
    Reset {
        #[command(flatten)]
        user: Named,
        #[command(flatten)]
        password: PasswordFlag,
    },
    /// Print a new API token for a user, in place of any other
    Token {
        #[command(flatten)]
        user: Named,
        /// End the token, and make no new one
        #[arg(long)]
        end: bool,
    },
}

#[derive(Args)]
pub struct Named {
    /// The user's name
    name: String,
    #[command(flatten)]
    store: StoreFlags,
}

#[derive(Args)]
pub struct PasswordFlag {
    /// Take the password from the first line of standard input, and print no link
    #[arg(long)]
    password_stdin: bool,
}

impl User {
    pub fn run(self) -> Result<()> {
        let actor = operator();
        match self {
            Self::Add { user, role, ward, password } => {
                let (password, store) = (password.read()?, user.store.open_or_make()?);
                let wards = Wards::from_iter(ward);
                store.add_user(&actor, &user.name, role, &wards)?;
                println!("added {}, {} on {wards}", user.name, role.name());
                user.let_in(&store, password)
            }
            Self::List { store, json } => {
                shared::print(&store.open()?.users(&actor)?, json, |users| {
                    let width = users.iter().map(|user| user.name.len()).max().unwrap_or(0);
                    let lines = users.iter().map(|user| {
                        let note = if user.disabled { " (disabled)" } else { "" };
                        format!(
                            "{:width$}  {:13}  {}{note}\n",
                            user.name,
                            user.role.name(),
                            user.wards
                        )
                    });
                    lines.collect()
                })
            }
            Self::Change { user, role, ward } => {
                let wards = (!ward.is_empty()).then(|| Wards::from_iter(ward));
                user.change(Change { role, wards, disabled: None }, "changed")
            }
            Self::Disable(user) => {
                user.change(Change { disabled: Some(true), ..Change::default() }, "disabled")
            }
            Self::Enable(user) => {
                user.change(Change { disabled: Some(false), ..Change::default() }, "enabled")
            }
            Self::Reset { user, password } => user.let_in(&user.store.open()?, password.read()?),
            Self::Token { user, end } => {
                let (_, token) = user.store.open()?.set_token(&actor, &user.name, !end)?;
                println!("{}", token.unwrap_or(format!("ended the token of {}", user.name)));
                Ok(())
            }
        }
    }
}

impl Named {
    fn change(&self, change: Change, verb: &str) -> Result<()> {
        let user = self.store.open()?.change_user(&operator(), &self.name, change)?;
        println!("{verb} {}, {} on {}", user.name, user.role.name(), user.wards);
        Ok(())
    }

    fn let_in(&self, store: &Store, password: Option<Password>) -> Result<()> {
        if let Some(password) = password {
            return store.set_password(&operator(), &self.name, &password);
        }
        let settings = self.store.site()?.map(|site| site.settings()).transpose()?;
        let address = settings.and_then(|settings| settings.web_address()).or(store.address()?);
        let (address, (_, path)) = (
            address.unwrap_or("https://127.0.0.1:8443".into()),
            store.invite(&operator(), &self.name)?,
        );
        println!("this link sets the password, once, within a day:\n{address}{path}");
        Ok(())
    }
}

impl PasswordFlag {
    fn read(&self) -> Result<Option<Password>> {
        let read = || {
            let mut line = Zeroizing::new(String::new());
            std::io::stdin().read_line(&mut line)?;
            Password::new(line.trim_start_matches('\u{feff}').trim_end_matches(['\r', '\n']))
        };
        self.password_stdin.then(read).transpose()
    }
}
