use std::process::Command;

use concertina_tests::{bed::Bed, clouds::Kind, fleet::Pool, objects::App, process::*};
use serde_json::json;

/// Runs the first shell block of the author's guide in a folder outside the checkout.
fn follow_the_tutorial(bed: &Bed) {
    let guide = std::fs::read_to_string(repository().join("docs/plugins.md")).unwrap();
    let commands = guide.split("```sh\n").nth(1).unwrap().split("```").next().unwrap();
    assert!(
        ["plugin new", "cargo test", "plugin build", "plugin test", "plugin configmap", "kubectl apply"]
            .iter()
            .all(|step| commands.contains(step))
    );
    let folders = [binary().parent().unwrap().into(), tool("wasm-rust/bin"), tool("kubernetes/bin")];
    let path =
        std::env::join_paths(folders.into_iter().chain(std::env::split_paths(&std::env::var_os("PATH").unwrap())))
            .unwrap();
    let mut shell = Command::new("bash");
    shell
        .args(["-euo", "pipefail", "-c", commands])
        .current_dir(bed.plane.path(""))
        .env("PATH", path)
        .env("KUBECONFIG", bed.plane.path("admin"));
    let printed = output(
        shell.env("CARGO_TARGET_DIR", target().join("tutorial")).env_remove("RUSTC").env_remove("RUSTUP_TOOLCHAIN"),
    );
    assert!(printed.contains("- grow on-demand") && printed.contains("+ grow spot"), "{printed}");
}

#[test]
fn scaling_starts_while_a_registry_is_down_and_its_plugin_loads_later() {
    let mut bed = Bed::start(Kind::Aws, vec![Pool::new("general")]);
    let host = format!("127.0.0.1:{}", free_port());
    bed.config["plugins"] = json!([{"image": format!("{host}/guard:1"), "settings": {"maxPerHour": 0.01}}]);
    let autoscaler = bed.run("");
    autoscaler.wait_log("is not loaded: it could not be pulled");
    bed.kube.create(App::new("first", "3").pod());
    bed.wait_running("first", 1, "general");

    let settings = bed
        .plane
        .write("registry.yaml", &format!("version: 0.1\nhttp: {{addr: '{host}'}}\nstorage: {{inmemory: {{}}}}\n"));
    let mut serve = Command::new(tool("debian/usr/bin/docker-registry"));
    let _registry = Process::start(serve.args(["serve", &settings]), bed.plane.path("registry.log"));
    let push = ["plugin", "push", &format!("{host}/guard:1"), &built_plugin("spending-guard")];
    wait("the image is pushed", || outcome(concertina().args(push)).0 == 0);
    autoscaler.wait_log("guard:1 is loaded");
    bed.kube.create(App::new("second", "3").pod());
    bed.wait_reason("second", "HeldByPolicy");
}

#[test]
fn a_plugin_from_the_tutorial_changes_which_group_grows_until_its_config_map_is_deleted() {
    const CONFIG_MAP: &str = "/api/v1/namespaces/kube-system/configmaps/prefer-spot";
    let bed = Bed::start(Kind::Aws, ["on-demand", "spot", "third"].map(Pool::new).into());
    let name = json!({"name": "cluster-autoscaler-priority-expander", "namespace": "kube-system"});
    bed.kube.create(
        json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": name, "data": {"priorities": "1: [on-demand]"}}),
    );
    let mut autoscaler = bed.run("--expander=priority");
    let mut serial = 0;
    let mut expect_growth_of = |pool: &str| {
        serial += 1;
        bed.kube.create(App::new(&format!("app-{serial}"), "3").pod());
        bed.wait_running(&format!("app-{serial}"), 1, pool);
    };
    expect_growth_of("on-demand");

    follow_the_tutorial(&bed);
    bed.wait_event("prefer-spot", "PluginLoaded", "prefer-spot 0.1.0");
    expect_growth_of("spot");

    bed.kube.patch(CONFIG_MAP, json!({"data": {"settings.yaml": "word: third"}}));
    wait("the new settings are kept", || {
        bed.kube.get("/api/v1/namespaces/kube-system/configmaps/concertina-plugins").to_string().contains("word: third")
    });
    expect_growth_of("third");

    bed.kube.patch(CONFIG_MAP, json!({"binaryData": {"plugin.wasm": "AGFzbQ0AAQD/"}}));
    bed.wait_event("prefer-spot", "PluginRefused", "the last good version keeps running");
    expect_growth_of("third");
    assert!(autoscaler.process.stop());
    let restarted = bed.run("--expander=priority");
    expect_growth_of("third");

    bed.kube.delete(CONFIG_MAP);
    restarted.wait_log("unloaded");
    expect_growth_of("on-demand");

    // The same file by flag, and in shadow mode.
    let file = bed.plane.path("prefer-spot/plugin.wasm").display().to_string();
    let shadow = output(concertina().args(["plugin", "configmap", &file, "--shadow"]));
    output(&mut bed.plane.run("kubectl", &format!("apply -f {}", bed.plane.write("shadow.yaml", &shadow))));
    restarted.wait_log("is loaded");
    expect_growth_of("on-demand");
    assert!(restarted.metric("concertina_plugin_disagreements_total") >= 1.0);

    // A second ConfigMap of the same plugin takes over once the first is gone, as after a rename.
    let mut renamed = bed.kube.get(CONFIG_MAP);
    renamed["metadata"] =
        json!({"name": "renamed", "namespace": "kube-system", "labels": renamed["metadata"]["labels"]});
    bed.kube.create(renamed);
    bed.wait_event("renamed", "PluginRefused", "already holds a plugin named prefer-spot");
    bed.kube.delete(CONFIG_MAP);
    bed.wait_event("renamed", "PluginLoaded", "prefer-spot");
    bed.kube.delete(&CONFIG_MAP.replace("prefer-spot", "renamed"));
    drop(restarted);
    let _by_flag = bed.run(&format!("--plugin={file} --expander=prefer-spot"));
    expect_growth_of("spot");
}
