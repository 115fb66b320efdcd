//! The viewer, as a program meets it. `tests/peers/test_browser.py` drives its page.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::process::{Child, Stdio};

use serde_json::{Value, json};

use crate::support::{Place, labels};

/// A run with its viewer on a free loopback port.
pub struct Served {
    run: Child,
    pub address: String,
}

impl Served {
    pub fn new(place: &Place, line: &str) -> Self {
        let mut command = place.command(&format!("{line} --view 127.0.0.1:0"));
        let mut run = command.stdout(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap();
        let mut log = BufReader::new(run.stderr.take().unwrap()).lines().map_while(Result::ok);
        let address =
            log.find_map(|line| Some(line.split_once("http://")?.1.split_once('/')?.0.into()));
        std::thread::spawn(move || log.count());
        Self { run, address: address.unwrap() }
    }

    /// The status and body for a request. `headers` come first, and so take the place of the usual.
    pub fn ask(&self, request: &str, headers: &[&str], body: &str) -> (u16, String) {
        let (host, length) =
            (format!("Host: {}", self.address), format!("Content-Length: {}", body.len()));
        let usual = [&host, &length, "Content-Type: application/json", "Connection: close"];
        let name = |header: &str| header.split(':').next().unwrap().to_owned();
        let usual =
            usual.into_iter().filter(|&usual| headers.iter().all(|own| name(own) != name(usual)));
        let headers: Vec<_> = headers.iter().copied().chain(usual).collect();
        let (mut stream, mut reply) = (TcpStream::connect(&self.address).unwrap(), Vec::new());
        let _ = write!(stream, "{request} HTTP/1.1\r\n{}\r\n\r\n{body}", headers.join("\r\n"));
        let _ = stream.read_to_end(&mut reply);
        let reply = String::from_utf8_lossy(&reply);
        (reply[9..12].parse().unwrap(), reply.split_once("\r\n\r\n").unwrap().1.into())
    }

    pub fn json(&self, request: &str, body: Value) -> Value {
        let (status, reply) = self.ask(request, &[], &body.to_string());
        assert_eq!(status, 200, "{reply}");
        serde_json::from_str(&reply).unwrap()
    }

    /// The first result that `wanted` accepts.
    pub fn result(&self, wanted: impl Fn(&Value) -> bool) -> Value {
        let results =
            (0..1000).map(|_| self.json("GET /frame", json!({}))["view"]["result"].take());
        let mut results =
            results.inspect(|_| std::thread::sleep(std::time::Duration::from_millis(30)));
        results.find(|result| !result.is_null() && wanted(result)).unwrap()
    }
}

impl Drop for Served {
    fn drop(&mut self) {
        let _ = self.run.kill().and_then(|()| self.run.wait());
    }
}

#[test]
fn a_single_image_stays_on_show_and_is_taught_into_a_new_folder() {
    let place = Place::new();
    place.save_scene("view", &crate::support::table());
    let served = Served::new(&place, "run view --scene none --objects parts");
    let id = served.result(|_| true)["objects"][2]["id"].clone();
    let taught = served.json("POST /teach", json!({"label": " <b> ", "id": id}));
    assert_eq!(taught, json!({"label": "<b>", "views": 1}));
    served.result(|result| labels(result)[2] == Some("<b>"));
    let classes = json!({"objects": [{"label": "<b>", "views": 1, "previews": 1}], "places": null});
    assert_eq!(served.json("GET /classes", json!({})), classes);
    assert!(served.ask("GET /preview?label=%3Cb%3E", &[], "").1.contains("JFIF"));
    for (body, word) in [
        (json!({"label": "x", "id": 99}), "99"),
        (json!({"label": "x", "place": true}), "--scene DIR"),
        (json!({"label": "x", "seconds": 61}), "60"),
        (json!({"lable": "x"}), "lable"),
    ] {
        let (status, reply) = served.ask("POST /teach", &[], &body.to_string());
        assert!(status == 400 && reply.contains(word), "{reply}");
    }
    served.json("POST /forget", json!({"label": "<b>"}));
    served.result(|result| labels(result) == [None; 6]);
    assert_eq!(served.json("GET /forgotten", json!({}))["objects"][0]["label"], "<b>");
    assert_eq!(served.json("POST /restore", json!({"label": "<b>"})), taught);
    served.result(|result| labels(result)[2] == Some("<b>"));
    place.refuses(&format!("run view --view {}", served.address), 1, &["cannot listen", "--view"]);
}

#[test]
fn other_sites_oversized_requests_and_stalled_readers_get_nowhere() {
    let place = Place::new();
    place.save_examples("parts", &[fathom::source::sim::Kind::Mug], 2, 1);
    let served = Served::new(&place, "run sim --realtime --scene none --objects parts");
    let stall = |_| {
        let mut stream = TcpStream::connect(&served.address).unwrap();
        stream
            .write_all("GET /frame HTTP/1.1\r\nHost: localhost\r\n\r\n".repeat(200).as_bytes())
            .unwrap();
        stream
    };
    let _stalled: Vec<_> = (0..70).map(stall).collect();
    let forget = r#"{"label": "mug"}"#;
    let long = format!("Cookie: {}", "x".repeat(40_000));
    for (request, header, body, status) in [
        ("GET /frame", "Host: evil.example:8642", "", 403),
        ("GET /frame", "Host: localhost.evil.example", "", 403),
        ("GET /frame", "Sec-Fetch-Site: cross-site", "", 403),
        ("GET /preview?label=mug", "Sec-Fetch-Site: same-site", "", 403),
        ("POST /forget", "Origin: http://localhost:1", forget, 403),
        ("POST /forget", "Origin: null", forget, 403),
        ("POST /forget", "Content-Type: text/plain", forget, 415),
        ("GET /forget?label=mug", "Accept: */*", "", 404),
        ("GET /preview?label=../mug", "Accept: */*", "", 404),
        ("POST /teach", "Accept: */*", &" ".repeat(5000), 413),
        ("GET /", &long, "", 431),
        ("GET /classes", "Host: localhost:9", "", 200),
    ] {
        assert_eq!(served.ask(request, &[header], body).0, status, "{request} {header:.40}");
    }
    assert!(place.path("parts/mug").exists());
    let so_far = served.result(|_| true)["frame"].as_u64().unwrap();
    served.result(|result| result["frame"].as_u64().unwrap() > so_far + 30);
}

#[test]
fn with_a_token_every_request_needs_it() {
    let place = Place::new();
    place.write("short", "secret");
    place.refuses("run sim --view 0 --token-file short", 2, &["16"]);
    place.write("token", "0123456789abcdef\n");
    let served = Served::new(&place, "run sim --realtime --scene none --token-file token");
    for request in ["GET /", "GET /frame", "GET /classes?token=0123456789abcde", "POST /teach"] {
        assert_eq!(served.ask(request, &[], "{}").0, 401, "{request}");
    }
    assert_eq!(served.ask("GET /?token=0123456789abcdef", &["Host: robot.local"], "").0, 200);
    assert_eq!(served.ask("GET /frame", &["Authorization: Bearer 0123456789abcdef"], "").0, 200);
}
