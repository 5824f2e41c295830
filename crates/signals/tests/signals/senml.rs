use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use sealmq_signals::senml::{self, Value};

const NOW: f64 = 1.8e9;

/// From RFC 8428, section 5.1.2.
const JSON: &str = r#"[
    {"bn":"urn:dev:ow:10e2073a0108006:","bt":1.276020076001e+09,"bu":"A","bver":5,"n":"voltage","u":"V","v":120.1},
    {"n":"current","t":-5,"v":1.2}, {"n":"current","t":-4,"v":1.3}, {"n":"current","t":-3,"v":1.4},
    {"n":"current","t":-2,"v":1.5}, {"n":"current","t":-1,"v":1.6}, {"n":"current","v":1.7}]"#;

/// The same pack with CBOR's labels, and with whole numbers and short floats where they fit.
fn cbor() -> Vec<u8> {
    use ciborium::Value as Cbor;
    let labels =
        [("bver", -1), ("bn", -2), ("bt", -3), ("bu", -4), ("n", 0), ("u", 1), ("v", 2), ("t", 6)];
    let pack: Vec<std::collections::BTreeMap<String, Cbor>> = serde_json::from_str(JSON).unwrap();
    let field = |(name, value): (String, Cbor)| {
        (labels.iter().find(|it| it.0 == name).unwrap().1.into(), value)
    };
    let pack: Vec<_> =
        pack.into_iter().map(|record| Cbor::Map(record.into_iter().map(field).collect())).collect();
    let mut bytes = Vec::new();
    ciborium::into_writer(&pack, &mut bytes).unwrap();
    bytes
}

#[test]
fn the_rfcs_example_resolves_alike_in_json_and_cbor() {
    let records = senml::parse(format!("\u{feff} {JSON}").as_bytes(), NOW).unwrap();
    assert!(senml::is_pack(&cbor()) && records == senml::parse(&cbor(), NOW).unwrap());
    let [voltage, current, ..] = &records[..] else { panic!() };
    assert_eq!((&*voltage.name, &*voltage.unit), ("urn:dev:ow:10e2073a0108006:voltage", "V"));
    assert_eq!((&*current.unit, current.time_s, records.len()), ("A", 1_276_020_071.001, 7));
    assert!(current.value == Value::Number(1.2));
}

#[test]
fn bases_relative_times_and_missing_values_are_resolved() {
    let pack = br#"[{"bn":"a/","bv":30}, {"n":"b","v":7,"t":-1}, {"n":"c","v":null}, {"n":"d","vs":"x","new":[1]}]"#;
    let records = senml::parse(pack, NOW).unwrap();
    let got: Vec<_> = records.iter().map(|it| (&*it.name, it.time_s, it.value)).collect();
    assert!(
        got == [
            ("a/b", NOW - 1.0, Value::Number(37.0)),
            ("a/c", NOW, Value::Missing),
            ("a/d", NOW, Value::Other)
        ]
    );
}

#[test]
fn labels_in_capitals_mean_the_same() {
    let records = senml::parse(br#"[{"N":"temp","U":"degF","V":98.6,"T":-60}]"#, NOW).unwrap();
    let [temp] = &records[..] else { panic!() };
    assert_eq!((&*temp.name, &*temp.unit, temp.time_s), ("temp", "degF", NOW - 60.0));
    assert!(temp.value == Value::Number(98.6));
}

#[test]
fn bad_packs_are_refused_by_rule() {
    for (pack, rule) in [
        (&br#"[{"n":"a","v":"987"}]"#[..], "record 1: `v` must be a number"),
        (br#"[{"n":"a","v":1},{"n":987,"v":1}]"#, "record 2: `n` must be text"),
        (br#"[{"n":"a","v":1,"V":987}]"#, "`v` twice"),
        (br#"[{"n":"a","value":987}]"#, "no value, whose label is `v`"),
        (br#"[{"n":"a","v":36,987}]"#, "line 1 column 18; JSON has decimal points"),
        (b"[987]", "array of records"),
        (&[cbor(), vec![0]].concat(), "array of records"),
        (&[0x81; 100_000], "array of records"),
        (b"\x9b\xff\xff\xff\xff\xff\xff\xff\xff", "array of records"),
        (br#"[{"n":"a","v":1,"new_":1}]"#, "ends in `_`"),
        (br#"[{"n":"a","v":1,"bver":11}]"#, "version"),
        (br#"[{"n":"<b>","v":1}]"#, "a name is"),
        (br#"[{"n":"a","v":1,"t":1e300}]"#, "out of range"),
        (br#"[{"n":"a","v":1e308,"bv":1e308}]"#, "infinite"),
        (b"[]", "no record"),
        (&vec![b'['; senml::MAX_BYTES + 1], "256 KB"),
    ] {
        let error = senml::parse(pack, NOW).err().unwrap().to_string();
        assert!(error.contains(rule) && !error.contains("987"), "{error} is not about {rule}");
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(8428), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn a_damaged_pack_is_refused_or_keeps_the_rules(is_json: bool, edits: [(prop::sample::Index, u8); 2]) {
        let mut bytes = if is_json { JSON.into() } else { cbor() };
        edits.into_iter().for_each(|(at, byte)| *at.get_mut(&mut bytes) = byte);
        for record in senml::parse(&bytes, NOW).unwrap_or_default() {
            prop_assert!(record.name.is_ascii() && record.base_len <= record.name.len());
            prop_assert!((0.0..=1e10).contains(&record.time_s));
        }
    }
}
