//! Fetching weights from a mock hub on loopback.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::process::Command;
use std::sync::mpsc::{Receiver, channel};

use fathom::source::sim::Kind;
use sha2::{Digest, Sha256};

use crate::support::{Place, refused};

const FIT: &str = "fit set -o m.onnx --recipe hub.toml";
const CACHED: &str = "cache/fathom/weights/me--net@v1.safetensors";

/// A recipe that names a hub model, and that model's weights.
fn with_recipe() -> (Place, Vec<u8>) {
    let place = Place::new();
    place.save_examples("set", &Kind::ALL[..2], 2, 1);
    place.save_small_recipe("");
    let (weights, recipe) = (place.read("small.safetensors"), place.read("small.toml"));
    let named = format!("'me/net@v1'\nsha256 = '{}'", hex::encode(Sha256::digest(&weights)));
    let recipe = String::from_utf8(recipe).unwrap().replace("'small.safetensors'", &named);
    place.write("hub.toml", recipe);
    (place, weights)
}

fn command(place: &Place, line: &str, hub: &str) -> Command {
    let mut command = place.command(line);
    for name in ["ALL_PROXY", "HTTPS_PROXY", "HTTP_PROXY", "NO_PROXY", "HF_HUB_OFFLINE", "HF_TOKEN"]
    {
        command.env_remove(name).env_remove(name.to_lowercase());
    }
    command.env("XDG_CACHE_HOME", place.path("cache")).env("HF_ENDPOINT", format!("http://{hub}"));
    command
}

fn succeeds(command: &mut Command) -> String {
    let output = command.output().unwrap();
    let log = String::from_utf8(output.stderr).unwrap();
    assert!(output.status.success(), "{log}");
    log
}

/// What a server sends, and whether it then stays silent instead of hanging up.
type Reply = (Vec<u8>, bool);

fn status(line: &str) -> Reply {
    (format!("HTTP/1.1 {line}\r\nconnection: close\r\ncontent-length: 0\r\n\r\n").into(), false)
}

/// A reply that promises all of `file` after `from`, and ends at `to`.
fn part(file: &[u8], from: usize, to: usize) -> Reply {
    let (size, last) = (file.len(), file.len() - 1);
    let line = match from {
        0 => "200 OK".into(),
        _ => format!("206 Partial Content\r\ncontent-range: bytes {from}-{last}/{size}"),
    };
    let head = format!("HTTP/1.1 {line}\r\ncontent-length: {}\r\n\r\n", size - from);
    ([head.as_bytes(), &file[from..to]].concat(), false)
}

/// Gives one reply to each connection, after `greet`. Returns its address and the requests.
fn serve_after(greet: fn(&mut TcpStream), replies: Vec<Reply>) -> (String, Receiver<String>) {
    let (listener, (seen, requests)) = (TcpListener::bind("127.0.0.1:0").unwrap(), channel());
    let address = listener.local_addr().unwrap().to_string();
    std::thread::spawn(move || {
        for (bytes, stalls) in replies {
            let (mut stream, _) = listener.accept().unwrap();
            greet(&mut stream);
            let lines = BufReader::new(&stream).lines().map(Result::unwrap);
            let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
            let _ = seen.send(head.join("\n").to_lowercase());
            stream.write_all(&bytes).unwrap();
            if stalls {
                let _ = stream.read(&mut [0]);
            }
        }
    });
    (address, requests)
}

fn serve(replies: Vec<Reply>) -> (String, Receiver<String>) {
    serve_after(|_| {}, replies)
}

#[test]
fn a_download_outlasts_errors_cuts_and_stalls_and_carries_on_in_the_next_run() {
    let (place, file) = with_recipe();
    let (hub, requests) = serve(vec![
        status("503 Busy"),
        part(&file, 0, 1000),
        (part(&file, 1000, 3000).0, true),
        status("403 Forbidden"),
        part(&file, 3000, file.len()),
    ]);
    let mut fit = command(&place, FIT, &hub);
    refused(fit.env("HF_HUB_DOWNLOAD_TIMEOUT", "2"), 1, &["403", "HF_TOKEN"]);
    succeeds(&mut fit);
    let from = |request: String| {
        assert!(request.starts_with("get /me/net/resolve/v1/model.safetensors"), "{request}");
        Some(request.split_once("range: bytes=")?.1.split_once('-')?.0.parse::<usize>().unwrap())
    };
    let starts: Vec<_> = requests.try_iter().map(from).collect();
    assert_eq!(starts, [None, None, Some(1000), Some(3000), Some(3000)]);
    assert!(place.read(CACHED) == file);
    assert_eq!(place.path("cache/fathom/downloads").read_dir().unwrap().count(), 0);
}

#[test]
fn a_wrong_first_part_or_a_server_that_ignores_ranges_costs_only_a_fresh_start() {
    let (place, file) = with_recipe();
    let [cut, rest, whole] =
        [(0, 500), (500, file.len()), (0, file.len())].map(|(from, to)| part(&file, from, to));
    for replies in [vec![part(&vec![7; 9000], 0, 500), rest, whole.clone()], vec![cut, whole]] {
        succeeds(&mut command(&place, FIT, &serve(replies).0));
        assert!(place.read(CACHED) == file);
        std::fs::remove_file(place.path(CACHED)).unwrap();
    }
}

#[test]
fn the_token_goes_to_the_hub_and_not_where_it_redirects() {
    let (place, file) = with_recipe();
    let (store, at_store) = serve(vec![part(&file, 0, 500), part(&file, 500, file.len())]);
    let (hub, at_hub) = serve(vec![status(&format!("302 Found\r\nlocation: http://{store}/x")); 2]);
    let log = succeeds(command(&place, FIT, &hub).env("HF_TOKEN", "hf_mock"));
    let has_token = |request: String| request.contains("authorization: bearer hf_mock");
    assert_eq!(Vec::from_iter(at_hub.try_iter().map(has_token)), [true; 2]);
    let at_store: Vec<_> = at_store.try_iter().collect();
    assert!(
        at_store[1].contains("range: bytes=500-")
            && !(at_store.concat() + &log).contains("hf_mock")
    );
}

#[test]
fn a_socks_proxy_is_used_and_one_that_cannot_be_read_is_not_gone_round() {
    let (place, file) = with_recipe();
    let socks5 = |stream: &mut TcpStream| {
        for reply in [&[5, 0][..], &[5, 0, 0, 1, 0, 0, 0, 0, 0, 0]] {
            assert!(stream.read(&mut [0; 300]).unwrap() > 0);
            stream.write_all(reply).unwrap();
        }
    };
    let (proxy, _) = serve_after(socks5, vec![part(&file, 0, file.len())]);
    let (hub, direct) = serve(vec![status("404 Not Found")]);
    let mut fit = command(&place, FIT, &hub);
    refused(fit.env("ALL_PROXY", format!("gopher://{proxy}")), 1, &["ALL_PROXY"]);
    succeeds(fit.env("ALL_PROXY", format!("socks5h://{proxy}")));
    assert!(direct.try_recv().is_err());
}

#[test]
fn a_built_in_backbone_is_asked_for_by_commit_and_a_wrong_file_is_not_kept() {
    let place = Place::new();
    let (hub, requests) = serve(vec![status("404 Not Found"), part(b"portal", 0, 6)]);
    let mut run = command(&place, "run sim --frames 1", &hub);
    refused(&mut run, 1, &["SHA-256", "check the network", "fathom export"]);
    let revision = |request: String| request.split('/').nth(4).unwrap().to_owned();
    let revisions: Vec<_> = requests.try_iter().map(revision).collect();
    assert!(hex::decode(&revisions[0]).unwrap().len() == 20 && revisions[1] == "main");
    assert!(!place.path("cache").join("fathom/weights").exists());
}

#[test]
fn damaged_cached_weights_are_named_as_such_and_fetched_again() {
    let (place, file) = with_recipe();
    place.write(CACHED, &file[..100]);
    let hub = serve(vec![part(&file, 0, file.len())]).0;
    refused(
        command(&place, FIT, &hub).env("HF_HUB_OFFLINE", "1"),
        1,
        &["error: the cached", CACHED],
    );
    assert!(succeeds(&mut command(&place, FIT, &hub)).contains("damaged"));
    assert!(place.read(CACHED) == file);
}
