//! Misbehaves in the way that its settings name, for tests of the sandbox.

use std::{hint::black_box, time::Duration};

use concertina_sdk::{
    Choice, CloudError, ErrorKind, Expander, Outcome, Provider, ReasonMapper, Round, Wording, provider::*,
};

wit_bindgen::generate!({
    inline: "package test:misbehave;
        world imports { import wasi:cli/environment@0.2.0; import wasi:filesystem/preopens@0.2.0;
            import wasi:sockets/tcp-create-socket@0.2.0; import wasi:clocks/monotonic-clock@0.2.0; }
        package wasi:cli@0.2.0 { interface environment { get-environment: func() -> list<tuple<string, string>>; } }
        package wasi:io@0.2.0 { interface poll { resource pollable { block: func(); } } }
        package wasi:clocks@0.2.0 { interface monotonic-clock {
            use wasi:io/poll@0.2.0.{pollable}; subscribe-duration: func(when: u64) -> pollable; } }
        package wasi:filesystem@0.2.0 { interface types { resource descriptor; }
            interface preopens { use types.{descriptor}; get-directories: func() -> list<tuple<descriptor, string>>; } }
        package wasi:sockets@0.2.0 { interface tcp { resource tcp-socket; }
            interface tcp-create-socket { use tcp.{tcp-socket}; enum ip-address-family { ipv4, ipv6 }
                enum error-code { unknown, access-denied, not-supported, invalid-argument, out-of-memory, timeout,
                    concurrency-conflict, not-in-progress, would-block, invalid-state, new-socket-limit, address-not-bindable,
                    address-in-use, remote-unreachable, connection-refused, connection-reset, connection-aborted,
                    datagram-too-large, name-unresolvable, temporary-resolver-failure, permanent-resolver-failure }
                create-tcp-socket: func(address-family: ip-address-family) -> result<tcp-socket, error-code>; } }",
    world: "test:misbehave/imports",
    generate_all,
});

#[derive(Default, serde::Deserialize)]
#[serde(default)]
struct Settings {
    how: String,
    /// What it says, or as a provider, the method and URL that it asks for.
    text: String,
}

struct Misbehave;

#[inline(never)]
fn recurse_for_ever(depth: u64) -> u64 {
    if black_box(true) { black_box(recurse_for_ever(depth + 1)) } else { depth }
}

impl Expander for Misbehave {
    type Settings = Settings;

    fn choose(settings: &Settings, round: &Round) -> Choice {
        let everything = Choice::keep(round.options());
        match settings.how.as_str() {
            "loop" => while black_box(true) {},
            "hog" => std::iter::repeat_with(|| black_box(vec![1u8; 8 << 20])).for_each(std::mem::forget),
            "recurse" => _ = recurse_for_ever(0),
            "panic" => panic!("{}", settings.text),
            "trap" => std::process::abort(),
            "sleep" => wasi::clocks::monotonic_clock::subscribe_duration(3_600_000_000_000).block(),
            "flood" => (0..20_000).for_each(|_| concertina_sdk::warn!("flood")),
            "huge" => return everything.because("x".repeat(20 << 20)),
            "nothing" => return Choice::keep([]),
            "stranger" => return Choice::keep(Round::new(vec![Default::default(); 50]).options().last()),
            "hold" => return Choice::hold(&settings.text, Duration::ZERO),
            "pry" => {
                let socket = wasi::sockets::tcp_create_socket::create_tcp_socket(
                    wasi::sockets::tcp_create_socket::IpAddressFamily::Ipv4,
                );
                let (variables, folders) =
                    (wasi::cli::environment::get_environment(), wasi::filesystem::preopens::get_directories());
                return everything.because(format!(
                    "{} variables, {} folders, socket {}",
                    variables.len(),
                    folders.len(),
                    socket.is_ok()
                ));
            }
            _ => {}
        }
        everything
    }
}

impl ReasonMapper for Misbehave {
    type Settings = Settings;

    fn word(settings: &Settings, _: &Outcome) -> Option<Wording> {
        match settings.how.as_str() {
            "bad-reason" => Some(Wording::new("not a word", "text")),
            "long-message" => Some(Wording::new("Long", "x".repeat(3000))),
            _ => None,
        }
    }
}

impl Provider for Misbehave {
    type Settings = Settings;

    /// Reports what came of its request as its error.
    fn list(settings: &Settings, cloud: &Cloud) -> Result<Vec<NodeGroup>, CloudError> {
        let Some((method, url)) = settings.text.split_once(' ') else {
            return Ok(vec![NodeGroup::new("twin", "a", 0); 2]);
        };
        let response = cloud.http(HttpRequest::new(method, url))?;
        Err(CloudError::new(
            ErrorKind::Invalid,
            format!("got {} {}", response.status, String::from_utf8_lossy(&response.body)),
        ))
    }

    fn grow(_: &Settings, _: &Cloud, _: &str, _: u32, _: u32, _: &str) -> Started {
        Ok(None)
    }

    fn delete(_: &Settings, _: &Cloud, _: &str, _: &str, _: &str) -> Started {
        Ok(None)
    }

    fn withdraw(_: &Settings, _: &Cloud, _: &str, _: &str) -> Started {
        Ok(None)
    }
}

concertina_sdk::export!(Misbehave: Expander, ReasonMapper, Provider);
