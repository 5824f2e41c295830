//! OpenID Connect, against node's `oidc-provider`.

use std::io::{BufRead, BufReader};
use std::process::Stdio;

use crate::*;

#[test]
fn a_real_provider_signs_people_in_with_the_roles_of_their_groups() {
    let mut provider =
        node_script("provider.mjs").stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let (mut input, output) =
        (provider.stdin.take().unwrap(), BufReader::new(provider.stdout.take().unwrap()));
    let mut said =
        output.lines().filter_map(|line| line.ok()?.strip_prefix("> ").map(String::from));
    let issuer = said.next().expect("the provider did not start; run scripts/test, or npm ci");
    let station = Station::start(&format!(
        "[oidc]\nissuer = '{issuer}'\nclient_id = 'sealmq'\nclient_secret = 'a secret: +&%'\ngroups = [
            {{ name = 'east', role = 'clinician', wards = ['east'] }},
            {{ name = 'west', role = 'clinician', wards = ['west'] }},
            {{ name = 'it', role = 'administrator', wards = ['*'] }}]"
    ));
    let mut ask = |line: String| writeln!(input, "{line}").map(|()| said.next().unwrap()).unwrap();
    ask(format!("{}/api/oidc/callback", station.monitor.address));
    let guest = station.guest();
    // The browser with its cookie, and the path that the provider sends it back to.
    let mut visit = |account: &str, groups: &str| {
        let start = guest.send("GET", "/api/oidc/start", NULL).unwrap();
        let back = ask(format!("{account} {groups} {}", start.header("location").unwrap()));
        (
            guest.with("cookie", start.cookie("oidc").unwrap()),
            back.replace(&station.monitor.address, ""),
        )
    };
    let finish = |(browser, path): &(Client, String)| {
        let answer = browser.send("GET", path, NULL).unwrap();
        guest
            .in_session(&answer)
            .map_err(|_| answer.header("location").unwrap().replace("%20", " "))
    };
    let refusal = |attempt: &(Client, String)| finish(attempt).err().expect("it was let in");

    let attempt = visit("ada", "east,west,it");
    let ada = finish(&attempt).unwrap();
    let session = ada.get("/api/session").unwrap();
    assert!(
        holds(&session, &json!({"name": "ada", "role": "clinician", "wards": ["east", "west"]})),
        "{session}"
    );
    assert!(refusal(&attempt).contains("failed"), "a code works once");
    let (mine, theirs) = (visit("bob", "east"), visit("eve", "east"));
    assert!(refusal(&(mine.0, theirs.1)).contains("another browser"));
    assert!(refusal(&visit("eve", "kitchen")).contains("no role"));
    station.user("local", "administrator", "*");
    assert!(refusal(&visit("local", "east")).contains("already a user"));

    assert_eq!(
        finish(&visit("ada", "it")).unwrap().get("/api/session").unwrap()["role"],
        "administrator"
    );
    assert_eq!(status(&ada, "GET", "/api/beds", NULL), 401);
    assert!(station.fail("user reset ada").contains("provider"));
    station.run("user disable ada");
    assert!(refusal(&visit("ada", "it")).contains("no role"));
    drop(input);
    provider.wait().unwrap();
}
