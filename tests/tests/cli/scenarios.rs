//! Small clusters with the right plan for each, and cases that they lack.

use std::process::Command;

use concertina_tests::process::{binary, output, repository, target};
use serde_json::{Value, json};

use crate::{plan, write};

#[test]
fn every_scenario_gives_its_plan() {
    let mut check = Command::new("python3");
    let report = output(
        check
            .arg(repository().join("tests/scenarios/check"))
            .arg(binary())
            .env("XDG_CACHE_HOME", target().join("test-home/.cache")),
    );
    assert!(report.ends_with(" passed, 0 failed\n"), "{report}");
}

fn group(name: &str, changes: Value) -> Value {
    let mut group = json!({"AutoScalingGroupName": name, "MinSize": 0, "MaxSize": 9, "DesiredCapacity": 0, "AvailabilityZones": ["us-east-1a"], "LaunchConfigurationName": "m5"});
    group.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
    group
}

fn pod(name: &str, mut spec: Value) -> Value {
    spec["containers"] = json!([{"name": "main", "resources": {"requests": {"cpu": "3"}}}]);
    json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name}, "spec": spec})
}

fn plan_of(groups: &[Value], others: &[Value], flags: &str) -> Value {
    let launch = json!({"LaunchConfigurations": [{"LaunchConfigurationName": "m5", "InstanceType": "m5.xlarge"}]});
    let documents: Vec<String> =
        [json!({"AutoScalingGroups": groups}), launch].iter().chain(others).map(Value::to_string).collect();
    let (_folder, path) = write("input.json", documents.join("\n"));
    plan(&format!("-f {path} {flags}"))
}

fn growth(plan: &Value) -> Vec<String> {
    plan["scaleUps"]
        .as_array()
        .unwrap()
        .iter()
        .map(|up| format!("{} {}", up["group"].as_str().unwrap(), up["to"]))
        .collect()
}

#[test]
fn weights_and_a_suspended_launch_cost_only_their_own_groups() {
    let weighted = group("weighted", json!({"DesiredCapacityType": "vcpu", "DesiredCapacity": 8}));
    let suspended =
        group("suspended", json!({"SuspendedProcesses": [{"ProcessName": "Launch"}], "DesiredCapacity": 1}));
    let plan = plan_of(&[weighted, suspended, group("sound", json!({}))], &[pod("a", json!({}))], "");
    assert_eq!(growth(&plan), ["sound 1"]);
    assert!(["weights", "resume-processes"].iter().all(|fix| plan["warnings"].to_string().contains(fix)));
}

#[test]
fn a_failed_launch_in_the_files_sends_the_pod_elsewhere_or_shows_the_error() {
    let failed = json!({"AutoScalingGroupName": "spot", "Description": "Launching a new EC2 instance", "StatusCode": "Failed", "StatusMessage": "no Spot capacity"});
    let (others, spot) =
        ([json!({"Activities": [failed]}), pod("a", json!({}))], group("spot", json!({"DesiredCapacity": 1})));
    assert_eq!(plan_of(std::slice::from_ref(&spot), &others, "")["pods"][0]["reason"], "CloudCapacityError");
    let plan = plan_of(&[spot, group("steady", json!({}))], &others, "");
    assert_eq!(
        (growth(&plan), &plan["pods"][0]["reason"]),
        (vec!["steady 1".into()], &json!("ProvisioningAttemptFailed"))
    );
}

#[test]
fn a_group_below_its_minimum_goes_at_least_to_it() {
    assert_eq!(growth(&plan_of(&[group("g", json!({}))], &[pod("a", json!({}))], "--nodes=3:5:g")), ["g 3"]);
    assert_eq!(growth(&plan_of(&[group("g", json!({}))], &[], "--nodes=3:5:g")), [""; 0]);
}

#[test]
fn a_group_over_three_zones_buys_the_whole_tie_only_for_a_pod_that_needs_one_zone() {
    let groups = [group("wide", json!({"AvailabilityZones": ["us-east-1a", "us-east-1b", "us-east-1c"]}))];
    assert_eq!(growth(&plan_of(&groups, &[pod("a", json!({}))], "")), ["wide 1"]);
    assert_eq!(
        growth(&plan_of(
            &groups,
            &[pod("a", json!({"nodeSelector": {"topology.kubernetes.io/zone": "us-east-1b"}}))],
            ""
        )),
        ["wide 3"]
    );
}

#[test]
fn an_attribute_based_group_is_as_small_as_the_smallest_type_that_it_allows() {
    let wanted = json!({"VCpuCount": {"Min": 4, "Max": 8}, "MemoryMiB": {"Min": 16384}, "CpuManufacturers": ["amazon-web-services"]});
    let plan = plan_of(
        &[group(
            "any",
            json!({"MixedInstancesPolicy": {"LaunchTemplate": {"Overrides": [{"InstanceRequirements": wanted}]}}}),
        )],
        &[],
        "",
    );
    let node = &plan["templates"]["any"];
    assert_eq!(
        (&node["status"]["capacity"]["cpu"], &node["metadata"]["labels"]["kubernetes.io/arch"]),
        (&json!("4"), &json!("arm64"))
    );
}

#[test]
fn what_cannot_be_simulated_is_reported_and_buys_nothing() {
    let plan = plan_of(
        &[group("g", json!({}))],
        &[pod("a", json!({"resourceClaims": [{"name": "gpu", "resourceClaimName": "one"}]}))],
        "",
    );
    assert_eq!(growth(&plan), [""; 0]);
    assert!(plan["pods"][0]["message"].as_str().unwrap().contains("Dynamic Resource Allocation"));
}

/// Allocatable memory in MiB that real nodes reported, as published by 2i2c and in public bug reports.
#[test]
fn eks_templates_are_just_under_real_nodes() {
    let real = [
        ("t3.medium", 3308),
        ("c5.large", 3033),
        ("m5.large", 6966),
        ("m5.xlarge", 14542),
        ("g4dn.xlarge", 15017),
        ("r7i.xlarge", 30563),
        ("r5.16xlarge", 501_870),
    ];
    let groups = real.map(|(kind, _)| {
        group(kind, json!({"MixedInstancesPolicy": {"LaunchTemplate": {"Overrides": [{"InstanceType": kind}]}}}))
    });
    let plan = plan_of(&groups, &[], "");
    for (kind, real) in real {
        let ours = concertina_core::model::quantity::parse(
            "memory",
            plan["templates"][kind]["status"]["allocatable"]["memory"].as_str().unwrap(),
        )
        .unwrap()
            >> 20;
        assert!((real * 97 / 100..=real).contains(&ours), "{kind}: {ours} for {real}");
    }
}
