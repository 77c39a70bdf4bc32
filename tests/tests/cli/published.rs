//! What the manual and deploy/ say is true of the code.

use std::{collections::BTreeSet, path::PathBuf, process::Command};

use concertina_tests::process::*;
use regex_lite::Regex;

use crate::write;

fn read(path: &str) -> String {
    std::fs::read_to_string(repository().join(path)).unwrap()
}

fn files_in(folder: &str) -> Vec<PathBuf> {
    let paths = repository().join(folder).read_dir().unwrap().map(|entry| entry.unwrap().path());
    paths.flat_map(|path| if path.is_dir() { files_in(path.to_str().unwrap()) } else { vec![path] }).collect()
}

#[test]
fn generated_files_are_up_to_date() {
    assert!(
        output(concertina().arg("flag-table")) == read("docs/flags.md"),
        "run `concertina flag-table > docs/flags.md`"
    );
    assert!(
        output(concertina().arg("schema")) == read("docs/config.schema.json"),
        "run `concertina schema > docs/config.schema.json`"
    );
    let render = "template concertina deploy/chart -n kube-system --set autoDiscovery.clusterName=CLUSTER_NAME --set awsRegion=AWS_REGION";
    let manifest = output(Command::new(tool("kubernetes/bin/helm")).args(render.split(' ')).current_dir(repository()));
    assert!(manifest == read("deploy/concertina.yaml"), "run deploy/render");
    output(
        Command::new(tool("debian/usr/bin/promtool"))
            .args(["check", "rules", "deploy/monitoring/alerts.yaml"])
            .current_dir(repository()),
    );
}

#[test]
fn the_iam_policy_lists_exactly_the_actions_that_the_code_calls() {
    let action = Regex::new(r#""((?:autoscaling|ec2|eks|pricing):[A-Z]\w+)""#).unwrap();
    let actions_in = |text: &str| action.captures_iter(text).map(|found| found[1].to_owned()).collect::<BTreeSet<_>>();
    // Each call names its action where it is made, for its error message.
    let calls: String = ["sdk", "signed", "prices"].map(|file| read(&format!("host/aws/src/live/{file}.rs"))).concat();
    let sdk_calls = Regex::new(r"\.\s*(?:scaling|scaling_once|eks)\s*\.\s*\w+\(\)").unwrap();
    let all_code: String = files_in("host/aws/src").iter().map(|file| std::fs::read_to_string(file).unwrap()).collect();
    assert_eq!(
        sdk_calls.find_iter(&all_code).count(),
        calls.matches("failed(\"").count(),
        "an SDK call names no action"
    );
    assert_eq!(actions_in(&read("deploy/iam/aws-policy.json")), actions_in(&calls));
    assert_eq!(actions_in(&calls), concertina_aws::ACTIONS.map(String::from).into());
}

#[test]
fn the_manuals_commands_run_and_its_links_lead_somewhere() {
    let pages = files_in("docs")
        .into_iter()
        .chain(["README.md", "examples/README.md", "deploy/README.md"].map(|page| repository().join(page)));
    let (link, mut commands) = (Regex::new(r"\]\(([^):#]+)[#)]").unwrap(), 0);
    for page in pages.filter(|page| page.extension().is_some_and(|extension| extension == "md")) {
        let text = std::fs::read_to_string(&page).unwrap().replace("\\\n", "");
        for found in link.captures_iter(&text) {
            assert!(page.parent().unwrap().join(&found[1]).exists(), "{page:?} links to {}", &found[1]);
        }
        for line in
            text.lines().filter_map(|line| line.strip_prefix("$ ")).filter(|line| line.starts_with("concertina "))
        {
            let path = format!("{}:/usr/bin:/bin", binary().parent().unwrap().display());
            let environment = concertina()
                .get_envs()
                .map(|(name, value)| (name.to_owned(), value.unwrap().to_owned()))
                .collect::<Vec<_>>();
            output(
                Command::new("bash")
                    .args(["-eo", "pipefail", "-c", line])
                    .env_clear()
                    .envs(environment)
                    .env("PATH", path)
                    .current_dir(repository()),
            );
            commands += 1;
        }
    }
    assert!(commands >= 5);
}

#[test]
fn it_answers_to_cluster_autoscalers_and_kubectls_names() {
    let (folder, _) = write("empty", "");
    let run = |name: &str, words: &[&str]| {
        let link = folder.path().join(name);
        std::os::unix::fs::symlink(binary(), &link).unwrap();
        outcome(Command::new(link).env_clear().args(words)).1
    };
    assert!(run("cluster-autoscaler", &["--cloud-provider=aws", "--v=4"]).contains("nothing is to be managed"));
    assert!(
        run("kubectl-concertina", &["explain", "pod", "train", "-f", &crate::sample()])
            .contains("misses by 2080m of cpu")
    );
    assert!(output(concertina().args(["completion", "bash"])).contains("--scale-down-unneeded-time"));
}

#[test]
fn a_simulation_is_repeatable_and_ends_at_zero_gpu_nodes() {
    let simulate = || {
        output(concertina().args([
            "simulate",
            "--spot-interruption-rate=0.1",
            "--capacity-error-rate=0.2",
            "-o",
            "json",
        ]))
    };
    assert!(simulate() == simulate());
    let day = output(concertina().arg("simulate"));
    assert!(
        day.contains("grew group gpu from 0 to 2")
            && day.matches("of group gpu (Empty)").count() == 3
            && !day.contains("Safety"),
        "{day}"
    );
}
