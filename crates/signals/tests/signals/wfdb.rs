use std::fs;
use std::path::PathBuf;

use sealmq_signals::{Frame, Header, MISSING, Recording, RecordingError, Warning};
use tempfile::TempDir;

use crate::{digital, series};

#[test]
fn every_uncompressed_format_is_read() {
    // Each file holds 1, -2, the format's sentinel and 3, worked out from the format's definition.
    let files: [(u32, &[u8]); 9] = [
        (16, b"\x01\0\xfe\xff\0\x80\x03\0"),
        (24, b"\x01\0\0\xfe\xff\xff\0\0\x80\x03\0\0"),
        (32, b"\x01\0\0\0\xfe\xff\xff\xff\0\0\0\x80\x03\0\0\0"),
        (61, b"\0\x01\xff\xfe\x80\0\0\x03"),
        (80, b"\x81\x7e\0\x83"),
        (160, b"\x01\x80\xfe\x7f\0\0\x03\x80"),
        (212, b"\x01\xf0\xfe\0\x08\x03"),
        (310, b"\x02\0\xfc\x87\x06\0"),
        (311, b"\x01\xf8\x0f\x20\x03\0"),
    ];
    for (format, bytes) in files {
        let folder = Folder::with(&format!("r 1\nr.dat {format}\n"), bytes);
        assert_eq!(digital(&folder.frames(), "signal 0"), [1, -2, MISSING, 3], "{format}");
    }
    let folder = Folder::with("r 1 250 3\nr.dat 8 200 12 0 1000 2873 0 II\n", b"\0\x01\x7f");
    assert!(matches!(folder.error(), RecordingError::Checksum { .. }));
    let folder = Folder::with("r 1 250 3\nr.dat 8 200 12 0 1000 2874 0 II\n", b"\0\x01\x80");
    assert_eq!(digital(&folder.frames(), "II"), [1000, 1001, 873]);
}

#[test]
fn flac_formats_are_read() {
    for bits in [8, 16, 24] {
        let sentinel = -1 << (bits - 1);
        let bytes = flac(bits, [[1, -2, sentinel, 3], [5, 6, 7, 8]]);
        let header = format!("r 2\nr.dat {0}x2\nr.dat {0}x2\n", 500 + bits);
        let frames = Folder::with(&header, &bytes).frames();
        assert_eq!(digital(&frames, "signal 0"), [1, -2, MISSING, 3]);
        assert_eq!(digital(&frames, "signal 1"), [5, 6, 7, 8]);
        let cut = Folder::with(&header, &bytes[..bytes.len() - 3]);
        assert!(matches!(cut.error(), RecordingError::Flac { .. }));
    }
}

#[test]
fn files_rates_skew_and_offset_combine() {
    let header = "r 3 2 3\nr.dat 16x2+4 1 16 0 0 21 0 A\nr.dat 16:1+4 1 16 0 0 60 0 B\ns.dat 80 1 8 0 0 6 0 B\n";
    let folder = Folder::with(header, &words(&[99, 99, 1, 2, 10, 3, 4, 20, 5, 6, 30, 99, 99, 99]));
    folder.write("s.dat", b"\x81\x82\x83");
    let frames = folder.frames();
    assert_eq!(digital(&frames, "A"), [1, 2, 3, 4, 5, 6]);
    assert_eq!(series(&frames, "A")[5].0, 1.25);
    assert_eq!(series(&frames, "B"), [(0.0, Some(20.0)), (0.5, Some(30.0)), (1.0, None)]);
    assert_eq!(digital(&frames, "B #2"), [1, 2, 3]);
}

#[test]
fn a_long_sampling_interval_is_split_into_seconds() {
    let samples: Vec<_> = (0..4002).collect();
    let frames = Folder::with("r 2 0.1\nr.dat 16x2000\nr.dat 16\n", &words(&samples)).frames();
    assert_eq!(frames.len(), 20);
    assert_eq!(digital(&frames, "signal 0"), (0..2000).chain(2001..4001).collect::<Vec<_>>());
    assert_eq!(series(&frames, "signal 1"), [(0.0, Some(10.0)), (10.0, Some(20.005))]);
}

#[test]
fn header_defaults_and_oddities() {
    let text = "\u{feff}# note\r\na-b 3 0.5/125(7) 0   31:25.894 10/10/2896\r\n\r\n\
        a.dat 16 0 12 1024\r\na.dat 16 1.5e+01(-3)/mmHg 12 7 0 65535 0 ART line\r\na.dat 16 10/% SpO2\r\n";
    let header = Header::parse(text.as_bytes()).unwrap();
    assert_eq!((header.rate_hz, header.length), (0.5, None));
    let signals = header.signals.iter().map(|s| (&*s.name, &*s.unit, s.gain, s.baseline));
    assert_eq!(
        signals.collect::<Vec<_>>(),
        [("signal 0", "mV", 200.0, 1024), ("ART line", "mmHg", 15.0, -3), ("SpO2", "%", 10.0, 0)]
    );
}

#[test]
fn a_header_means_the_same_however_an_editor_saves_it() {
    let text = "a 1 250\na.dat 16 10/µV EEG\n";
    let utf16 = format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let windows_1252 = text.chars().map(|c| c as u8).collect();
    for bytes in [text.replace('\n', "\r").into_bytes(), utf16, windows_1252] {
        let signal = Header::parse(&bytes).unwrap().signals.remove(0);
        assert_eq!((signal.gain, &*signal.unit, &*signal.name), (10.0, "µV", "EEG"));
    }
}

#[test]
fn header_faults_name_their_line() {
    for (text, line) in [
        ("", 1),
        ("#\nr 1 -250\nr.dat 16\n", 2),
        ("r 2\nr.dat 16\n", 1),
        ("r 1\n\nr.dat 17\n", 3),
        ("r 1\n../r.dat 16\n", 2),
        ("r 1\n/r.dat 16\n", 2),
        ("r/1 1\n../other 10\n", 2),
        ("r 1\nr.dat 16x99999:99999\n", 2),
    ] {
        assert_eq!(Header::parse(text.as_bytes()).unwrap_err().line, line, "{text}");
    }
}

#[test]
fn a_fixed_layout_joins_segments_and_gaps() {
    let folder = Folder::with("r/3 1 1 5\n~ 1\na 2\na 2\n", &words(&[1, 2]));
    folder.write("a.hea", "a 1 1 2\nr.dat 16 1 16 0 1 3 0 HR\n");
    let expected = [None, Some(1.0), Some(2.0), Some(1.0), Some(2.0)];
    let expected: Vec<_> = (0..).map(f64::from).zip(expected).collect();
    assert_eq!(series(&folder.frames(), "HR"), expected);
}

#[test]
fn a_variable_layout_matches_signals_by_name() {
    let folder = Folder::with("r/4 2 1 3\nlayout 0\na 1\n~ 1\nb 1\n", &words(&[10, 20]));
    folder.write("layout.hea", "layout 2 1 0\n~ 0 1 8 0 0 0 0 II\n~ 0 1 8 0 0 0 0 V\n");
    folder.write("a.hea", "a 1 1 1\nr.dat 16 1 16 0 10 10 0 V\n");
    folder.write("b.hea", "b 2 1 1\nr.dat 16 2 16 0 10 10 0 V\nr.dat 16 5 16 0 20 20 0 II\n");
    let frames = folder.frames();
    assert_eq!(series(&frames, "II"), [(0.0, None), (1.0, None), (2.0, Some(4.0))]);
    assert_eq!(series(&frames, "V"), [(0.0, Some(10.0)), (1.0, None), (2.0, Some(5.0))]);

    folder.write("a.hea", "a 1 1 1\nr.dat 16 1 16 0 10 10 0 ABP\n");
    assert!(matches!(folder.error(), RecordingError::Inconsistent { .. }));
}

#[test]
fn damage_is_reported() {
    let short = Folder::with("r 1 250 3\nr.dat 16\n", &[0; 5]);
    let error = Recording::open(short.path("r")).unwrap_err();
    assert!(matches!(error, RecordingError::Truncated { found: 2, expected: 3, .. }));

    let changed = Folder::with("r 1 250 2\nr.dat 16 200 16 0 1 4 0 II\n", &words(&[1, 2]));
    let results: Vec<_> = Recording::open(changed.path("r")).unwrap().collect();
    assert!(matches!(results[..], [Ok(_), Err(RecordingError::Checksum { .. })]));

    let unchecked = Folder::with("r 1 250 2\nr.dat 16 200 16 0 1 0 0 II\n", &words(&[1, 2]));
    let mut recording = Recording::open(unchecked.path("r")).unwrap();
    assert!(recording.all(|frame| frame.is_ok()));
    assert_eq!(recording.warnings(), [Warning::NoChecksum { signal: "II".into() }]);
}

#[test]
fn a_record_opens_by_any_of_its_names() {
    let folder = Folder::with("r 1\nr.dat 16\n", &words(&[1]));
    folder.write("numerics.v2.hea", "numerics 1\nn.dat 16\n");
    folder.write("n.dat", words(&[1]));
    for name in ["r", "r.hea", "r.dat", "numerics.v2", "n.dat"] {
        assert_eq!(crate::frames(Recording::open(folder.path(name)).unwrap()), folder.frames());
    }
    folder.write("lone.dat", "");
    folder.write("sheet.xlsx", "");
    let error = |name| Recording::open(folder.path(name)).unwrap_err();
    assert!(matches!(error("lone.dat"), RecordingError::NoHeader(_)));
    assert!(matches!(error("sheet.xlsx"), RecordingError::UnknownKind(_)));
    assert!(matches!(error("absent"), RecordingError::Io { .. }));
}

/// A folder with the record `r`.
struct Folder(TempDir);

impl Folder {
    fn with(header: &str, samples: &[u8]) -> Self {
        let folder = Self(TempDir::new().unwrap());
        folder.write("r.hea", header);
        folder.write("r.dat", samples);
        folder
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn write(&self, name: &str, bytes: impl AsRef<[u8]>) {
        fs::write(self.path(name), bytes).unwrap();
    }

    fn frames(&self) -> Vec<Frame> {
        crate::frames(Recording::open(self.path("r")).unwrap())
    }

    fn error(&self) -> RecordingError {
        let read = Recording::open(self.path("r")).and_then(Iterator::collect::<Result<Vec<_>, _>>);
        read.unwrap_err()
    }
}

fn words(samples: &[i16]) -> Vec<u8> {
    samples.iter().flat_map(|sample| sample.to_le_bytes()).collect()
}

/// A FLAC stream of one block, with two channels of four uncompressed samples.
fn flac(bits: u32, channels: [[i32; 4]; 2]) -> Vec<u8> {
    let mut stream = b"fLaC\x80\0\0\x22\0\x10\0\x10\0\0\0\0\0\0".to_vec();
    stream.extend((96_000 << 44 | 1 << 41 | u64::from(bits - 1) << 36 | 4).to_be_bytes());
    stream.extend([0; 16]);
    let size_code = [1, 4, 6][bits as usize / 8 - 1];
    let mut block = vec![0xff, 0xf8, 0x60, 0x10 | size_code << 1, 0, 3];
    block.push((crc(&block, 0x0700) >> 8) as u8);
    for channel in channels {
        block.push(0x02);
        for sample in channel {
            block.extend(&sample.to_be_bytes()[4 - bits as usize / 8..]);
        }
    }
    block.extend(crc(&block, 0x8005).to_be_bytes());
    [stream, block].concat()
}

fn crc(bytes: &[u8], polynomial: u16) -> u16 {
    bytes.iter().fold(0, |crc, &byte| {
        (0..8).fold(crc ^ u16::from(byte) << 8, |crc, _| (crc << 1) ^ ((crc >> 15) * polynomial))
    })
}
