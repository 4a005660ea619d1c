//! Names from debuginfod servers on loopback, which are slow, guarded or broken.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::process::{Command, Stdio};
use std::sync::mpsc;

use flate2::{Compression, write::GzEncoder};
use sampan_testkit::{Child, Folded, sampan, tool};

use crate::names::{ID, NAMED, build, profile, report, shell};

/// `head` is a status, and any further headers.
fn reply(head: &str, body: &[u8]) -> Vec<u8> {
    let head =
        format!("HTTP/1.1 {head}\r\nConnection: close\r\nContent-Length: {}\r\n\r\n", body.len());
    [head.as_bytes(), body].concat()
}

/// Has `answer` reply to requests for the debug file of [`ID`]. Gives the address, and each request as it comes.
fn serve(
    mut answer: impl FnMut(&str) -> Vec<u8> + Send + 'static,
) -> (String, mpsc::Receiver<String>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}/", listener.local_addr().unwrap());
    let (sender, requests) = mpsc::channel();
    std::thread::spawn(move || {
        for mut client in listener.incoming().map(Result::unwrap) {
            let lines = BufReader::new(&client).lines().map(Result::unwrap);
            let request = lines.take_while(|line| !line.is_empty()).collect::<Vec<_>>().join("\n");
            let found = request.starts_with(&format!("GET /buildid/{ID}/debuginfo "));
            sender.send(request.clone()).unwrap();
            client.write_all(&if found { answer(&request) } else { reply("404 No", &[]) }).unwrap();
        }
    });
    (url, requests)
}

fn a_server_is_asked_once_after_one_that_stalls() {
    let folder = build();
    let (url, requests) = serve({
        let symbols = fs::read(folder.join("symbols")).unwrap();
        move |_| reply("200 OK", &symbols)
    });
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let urls = format!("http://{} {url}", silent.local_addr().unwrap());
    profile(&folder, &[("DEBUGINFOD_URLS", "")], &["./bare"]).assert_absent("app_leaf");
    let variables = [
        ("DEBUGINFOD_URLS", &*urls),
        ("DEBUGINFOD_TIMEOUT", "2"),
        ("DEBUGINFOD_CACHE_PATH", "cache"),
    ];
    for _ in 0..2 {
        profile(&folder, &variables, &["./bare"]).assert_share(NAMED, 0.7);
    }
    assert_eq!(requests.try_iter().filter(|request| request.contains(ID)).count(), 1);
    assert!(folder.join(format!("cache/{ID}/debuginfo")).exists());
}

fn a_slow_server_is_announced_and_waited_for() {
    let (folder, (release, released)) = (build(), mpsc::channel());
    let symbols = fs::read(folder.join("symbols")).unwrap();
    let (url, _requests) =
        serve(move |_| released.recv().map(|()| reply("200 OK", &symbols)).unwrap());
    let mut record = sampan();
    record.envs([
        ("DEBUGINFOD_URLS", &*url),
        ("DEBUGINFOD_TIMEOUT", "0"),
        ("NO_PROXY", "127.0.0.1"),
    ]);
    record.current_dir(&folder).args(["record", "-o", "perf.data", "--", "./bare"]);
    let mut record = record.stderr(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(record.stderr.take().unwrap()).lines().map(Result::unwrap);
    assert!(
        lines
            .any(|line| line.contains("debuginfod server 127.0.0.1:") && line.contains(" is slow"))
    );
    release.send(()).unwrap();
    assert!(!lines.any(|line| line.contains("debuginfod")));
    assert!(record.wait().unwrap().success());
    Folded::parse(&report(&folder, &[]).stdout).assert_share(NAMED, 0.7);
}

fn a_guarded_server_is_named_in_a_warning_until_it_gets_its_header() {
    let folder = build();
    let mut packed = GzEncoder::new(Vec::new(), Compression::fast());
    packed.write_all(&fs::read(folder.join("symbols")).unwrap()).unwrap();
    let (packed, mut is_busy) = (packed.finish().unwrap(), true);
    let (url, _requests) = serve(move |request| match request.to_lowercase() {
        request if !request.contains("\nx-token: open sesame") => reply("401 No", &[]),
        _ if std::mem::take(&mut is_busy) => reply("503 Busy", &[]),
        request if !request.contains("\naccept-encoding: gzip") => reply("406 No", &[]),
        _ => reply("200 OK\r\nContent-Encoding: gzip", &packed),
    });
    let url = url.replace("//", "//me:secret@");
    fs::write(folder.join("headers"), "\u{feff}X-Token: open sesame\r\n\r\n").unwrap();
    let variables = [
        ("DEBUGINFOD_URLS", &*url),
        ("DEBUGINFOD_CACHE_PATH", "cache"),
        ("DEBUGINFOD_HEADERS_FILE", "headers"),
    ];
    let warnings = || sampan::open(folder.join("perf.data")).unwrap().facts().warnings.join("\n");
    profile(&folder, &variables[..2], &["./bare"]).assert_absent("app_leaf");
    let refused = warnings();
    assert!(
        refused.contains("server 127.0.0.1:") && refused.contains(" answered 401"),
        "{refused}"
    );
    assert!(refused.contains("DEBUGINFOD_HEADERS_FILE") && !refused.contains("secret"));
    profile(&folder, &variables, &["./bare"]).assert_share(NAMED, 0.7);
    assert!(!warnings().contains("debuginfod"), "{}", warnings());
}

fn https_needs_a_trusted_certificate() {
    let folder = build();
    let openssl = tool("openssl");
    shell(
        &folder,
        &format!(
            "mkdir -p buildid/{ID}; mv symbols buildid/{ID}/debuginfo
             openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout key -out cert \
                 -subj /CN=test -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE"
        ),
    );
    let arguments = ["s_server", "-WWW", "-accept", "127.0.0.1:0", "-key", "key", "-cert", "cert"];
    let mut server = Child::piped(Command::new(openssl).args(arguments).current_dir(&folder));
    let mut lines = std::iter::repeat_with(|| server.read_line());
    let url =
        lines.find_map(|line| Some(format!("https://{}", line.strip_prefix("ACCEPT ")?))).unwrap();
    let variables =
        [("DEBUGINFOD_URLS", &*url), ("DEBUGINFOD_CACHE_PATH", "cache"), ("SSL_CERT_FILE", "cert")];
    profile(&folder, &variables[..2], &["./bare"]).assert_absent("app_leaf");
    profile(&folder, &variables, &["./bare"]).assert_share(NAMED, 0.7);
}

sampan_testkit::tests![
    a_server_is_asked_once_after_one_that_stalls,
    a_slow_server_is_announced_and_waited_for,
    a_guarded_server_is_named_in_a_warning_until_it_gets_its_header,
    https_needs_a_trusted_certificate,
];
