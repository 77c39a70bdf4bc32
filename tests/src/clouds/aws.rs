//! moto, and a proxy before it that adds what moto lacks: launch delays, size limits, zones, activities, errors, and
//! the shipped IAM policy.

use std::{path::Path, process::Command};

use regex_lite::{Captures, Regex};
use serde_json::{Value, json};

use crate::{
    fleet::{Fleet, Pool, State},
    http::{Reply, Request, Server, client, get_text},
    process::{Process, free_port, repository, tool, wait},
};

pub const NO_CAPACITY: &str = "We currently do not have sufficient capacity in the Availability Zone you requested (InsufficientInstanceCapacity)";
const TEMPLATE_TAG: &str = "k8s.io/cluster-autoscaler/node-template";

pub struct Moto {
    pub url: String,
    _process: Process,
}

pub(super) fn instance_type(pool: &Pool) -> &'static str {
    if pool.gpus > 0 { "g4dn.xlarge" } else { "m5.xlarge" }
}

impl Moto {
    /// With a launch template and a group at zero for each pool.
    pub fn start(pools: &[Pool], folder: &Path) -> Self {
        let port = free_port().to_string();
        let mut command = Command::new(tool("python/bin/moto_server"));
        command
            .args(["-H", "127.0.0.1", "-p", &port])
            .env("MOTO_EC2_LOAD_DEFAULT_AMIS", "false")
            .env("AWS_EC2_METADATA_DISABLED", "true");
        let moto = Self {
            url: format!("http://127.0.0.1:{port}"),
            _process: Process::start(&mut command, folder.join("moto.log")),
        };
        wait("moto listens", || get_text(&format!("{}/moto-api/", moto.url)).is_some());
        moto.post("eks", "/clusters")
            .json(&json!({"name": "demo", "roleArn": "arn:aws:iam::123456789012:role/eks", "resourcesVpcConfig": {}}))
            .send()
            .unwrap();
        pools.iter().for_each(|pool| moto.add(pool));
        moto
    }

    /// moto picks the service from the signature's scope, and checks no more of it.
    fn post(&self, service: &str, path: &str) -> reqwest::blocking::RequestBuilder {
        let signature = format!(
            "AWS4-HMAC-SHA256 Credential=test/20260101/us-east-1/{service}/aws4_request, SignedHeaders=host, Signature=0"
        );
        client().post(format!("{}{path}", self.url)).header("authorization", signature)
    }

    /// Points the pool's group at a new version of its launch template.
    pub fn change_template(&self, fleet: &Fleet, name: &str) {
        let version = [
            ("Action", "CreateLaunchTemplateVersion"),
            ("LaunchTemplateName", name),
            ("LaunchTemplateData.InstanceType", instance_type(&fleet.pool(name))),
            ("LaunchTemplateData.ImageId", "ami-87654321"),
        ];
        let created = self.post("ec2", "/").form(&version).send().unwrap().text().unwrap();
        let id = Regex::new("lt-[0-9a-f]+").unwrap().find(&created).unwrap().as_str();
        fleet.change(name, |pool| (pool.template_id, pool.revision) = (Some(id.into()), pool.revision + 1));
        let group = [
            ("Action", "UpdateAutoScalingGroup"),
            ("AutoScalingGroupName", name),
            ("LaunchTemplate.LaunchTemplateName", name),
            ("LaunchTemplate.Version", &(fleet.pool(name).revision + 1).to_string()),
        ];
        self.post("autoscaling", "/").form(&group).send().unwrap().error_for_status().unwrap();
    }

    pub fn sqs(&self, action: &str, request: &Value) -> Value {
        let call = self.post("sqs", "/").header("x-amz-target", format!("AmazonSQS.{action}"));
        let call = call.header("content-type", "application/x-amz-json-1.0").body(request.to_string());
        call.send().unwrap().error_for_status().unwrap().json().unwrap()
    }

    fn add(&self, pool: &Pool) {
        let (name, pair) = (pool.name.as_str(), |key: &str, value: &str| (key.to_owned(), value.to_owned()));
        let cluster = format!("k8s.io/cluster-autoscaler/{}", if pool.is_foreign { "another" } else { "demo" });
        let mut tags = vec![pair("k8s.io/cluster-autoscaler/enabled", "true"), pair(&cluster, "owned")];
        tags.extend(
            pool.allocatable.iter().map(|(key, value)| pair(&format!("{TEMPLATE_TAG}/resources/{key}"), value)),
        );
        tags.extend(pool.price.map(|price| pair("concertina.dev/price-per-hour", &price.to_string())));
        tags.extend_from_slice(&pool.tags);
        if pool.managed {
            tags.extend([pair("eks:cluster-name", "demo"), pair("eks:nodegroup-name", name)]);
            // As eksctl writes it.
            tags.push(pair("alpha.eksctl.io/nodegroup-name", name));
            let nodegroup = json!({"nodegroupName": name, "subnets": ["s"], "nodeRole": "arn:aws:iam::123456789012:role/node", "labels": pool.label_map(), "taints": pool.taint_list("NO_SCHEDULE")});
            self.post("eks", "/clusters/demo/node-groups").json(&nodegroup).send().unwrap().error_for_status().unwrap();
        } else {
            tags.extend(pool.labels.iter().map(|(key, value)| pair(&format!("{TEMPLATE_TAG}/label/{key}"), value)));
            tags.extend(pool.taints.iter().map(|key| pair(&format!("{TEMPLATE_TAG}/taint/{key}"), "true:NoSchedule")));
        }
        let template = [
            ("Action", "CreateLaunchTemplate"),
            ("LaunchTemplateName", name),
            ("LaunchTemplateData.InstanceType", instance_type(pool)),
            ("LaunchTemplateData.ImageId", "ami-12345678"),
            ("LaunchTemplateData.UserData", "c2VjcmV0LXVzZXItZGF0YQ=="),
        ];
        self.post("ec2", "/").form(&template).send().unwrap().error_for_status().unwrap();
        let mut group = vec![
            pair("Action", "CreateAutoScalingGroup"),
            pair("AutoScalingGroupName", name),
            pair("DesiredCapacity", "0"),
        ];
        group.extend([pair("MinSize", "0"), pair("MaxSize", &pool.max.to_string())]);
        group.extend([pair("LaunchTemplate.LaunchTemplateName", name), pair("LaunchTemplate.Version", "$Latest")]);
        group.extend(
            pool.zones
                .iter()
                .zip(1..)
                .map(|(zone, at)| (format!("AvailabilityZones.member.{at}"), format!("us-east-1{zone}"))),
        );
        for ((key, value), at) in tags.into_iter().zip(1..) {
            group.extend([(format!("Tags.member.{at}.Key"), key), (format!("Tags.member.{at}.Value"), value)]);
        }
        self.post("autoscaling", "/").form(&group).send().unwrap().error_for_status().unwrap();
    }
}

pub(super) fn start(fleet: &Fleet, folder: &Path) -> (Moto, Server) {
    let pools = fleet.lock().pools.clone();
    let moto = Moto::start(&pools, folder);
    let (fleet, upstream, http) = (fleet.clone(), moto.url.clone(), client());
    let policy = std::fs::read_to_string(repository().join("deploy/iam/aws-policy.json")).unwrap();
    let proxy = Server::start(move |request| {
        let action = Some(request.parameter("Action")).filter(|action| !action.is_empty()).unwrap_or(&request.path);
        let refuse = |status| match status {
            429 => error(400, "Throttling", "Rate exceeded"),
            403 => error(403, "AccessDenied", "This call is not authorized"),
            _ => error(status, "InternalFailure", "An internal error has occurred"),
        };
        let service = request.header("authorization").split('/').nth(3).unwrap_or_default();
        let name = match service {
            "eks" if request.method == "GET" && request.path.contains("/node-groups/") => "DescribeNodegroup",
            "pricing" | "sqs" => {
                request.header("x-amz-target").rsplit('.').next().unwrap_or_default().trim_end_matches("Batch")
            }
            _ => action,
        };
        if !policy.contains(&format!("\"{service}:{name}\"")) {
            fleet.lock().violations.push(format!("the policy does not allow {service}:{name}"));
            return refuse(403);
        }
        let is_change = !action.starts_with("Describe") && request.method == "POST";
        fleet.serve(action, is_change, refuse, || match action {
            "SetDesiredCapacity" | "TerminateInstanceInAutoScalingGroup" | "DescribeScalingActivities" | "DescribeInstanceRefreshes"
            | "DescribeWarmPool" => answer(&mut fleet.lock(), action, &request),
            _ if request.header("x-amz-target").ends_with("GetProducts") => {
                let product = json!({"terms": {"OnDemand": {"t": {"priceDimensions": {"d": {"pricePerUnit": {"USD": "0.1920000000"}}}}}}});
                Reply::new(200, json!({"PriceList": [product.to_string()]}))
            }
            _ => {
                let outgoing = http
                    .request(request.method.parse().unwrap(), format!("{upstream}{}", request.path))
                    .body(request.body.clone());
                let outgoing = ["authorization", "content-type", "x-amz-target"]
                    .into_iter()
                    .fold(outgoing, |outgoing, name| outgoing.header(name, request.header(name)));
                match outgoing.send().and_then(|response| Ok((response.status().as_u16(), response.text()?))) {
                    Ok((status, body)) if action == "DescribeAutoScalingGroups" => {
                        Reply::new(status, with_fleet(&body, &mut fleet.lock()))
                    }
                    Ok((status, body)) => {
                        let name = request.path.rsplit('/').next().unwrap_or_default();
                        let is_upgrading = fleet.lock().pool(name).is_some_and(|pool| pool.is_upgrading);
                        Reply::new(status, if is_upgrading { body.replace("ACTIVE", "UPDATING") } else { body })
                    }
                    Err(why) => error(502, "BadGateway", &why.to_string()),
                }
            }
        })
    });
    (moto, proxy)
}

fn error(status: u16, code: &str, message: &str) -> Reply {
    Reply::new(
        status,
        format!(
            "<ErrorResponse><Error><Type>Sender</Type><Code>{code}</Code><Message>{message}</Message></Error></ErrorResponse>"
        ),
    )
}

fn answer(state: &mut State, action: &str, request: &Request) -> Reply {
    let (name, instance) = (request.parameter("AutoScalingGroupName"), request.parameter("InstanceId"));
    let Some(pool) = state
        .pools
        .iter()
        .find(|pool| pool.name == name || pool.machines.iter().any(|machine| machine.id == instance))
        .cloned()
    else {
        return error(400, "ValidationError", "No such group or instance was found");
    };
    if pool.is_foreign && !action.starts_with("Describe") {
        state.violations.push(format!("{action} on {}, which is another cluster's", pool.name));
        return error(403, "AccessDenied", "This call is not authorized");
    }
    let mut result = String::new();
    match (action, request.parameter("DesiredCapacity").parse()) {
        ("DescribeScalingActivities", _) => {
            let failure = |at| {
                format!(
                    "<member><Description>Launching a new EC2 instance.</Description><StatusCode>Failed</StatusCode><StatusMessage>{NO_CAPACITY}</StatusMessage><StartTime>{at:.3}</StartTime></member>"
                )
            };
            result = format!("<Activities>{}</Activities>", pool.failed_at.map(failure).unwrap_or_default());
        }
        ("DescribeInstanceRefreshes", _) => {
            let status = if pool.is_refreshing { "InProgress" } else { "Successful" };
            result = format!("<InstanceRefreshes><member><Status>{status}</Status></member></InstanceRefreshes>");
        }
        ("DescribeWarmPool", _) => {
            result = "<Instances><member><InstanceId>i-0warm</InstanceId><AvailabilityZone>us-east-1a</AvailabilityZone><LifecycleState>Warmed:Stopped</LifecycleState></member></Instances>".into();
        }
        ("SetDesiredCapacity", Ok(size)) if (pool.min..=pool.max).contains(&size) => state.resize(name, size),
        ("TerminateInstanceInAutoScalingGroup", _)
            if pool.size > pool.min && request.parameter("ShouldDecrementDesiredCapacity") == "true" =>
        {
            _ = state.delete(instance)
        }
        _ => return error(400, "ValidationError", "That would violate the group's size constraints"),
    }
    Reply::new(200, format!("<{action}Response><{action}Result>{result}</{action}Result></{action}Response>"))
}

/// Puts the fleet's sizes and instances in place of moto's.
fn with_fleet(listing: &str, state: &mut State) -> String {
    let stale = Regex::new(
        r"(?s)<DesiredCapacity>.*?</DesiredCapacity>|<MinSize>.*?</MinSize>|<WarmPoolSize>.*?</WarmPoolSize>|<Instances\s*/>|<Instances>.*?</Instances>",
    )
    .unwrap();
    let name = Regex::new("<AutoScalingGroupName>(.*?)</AutoScalingGroupName>").unwrap();
    let boot_time = state.boot_time;
    let fill = |found: &Captures| {
        let pool = state.pool(&found[1]).unwrap();
        let live = pool
            .machines
            .iter()
            .map(|it| (it, if it.launched.elapsed() < boot_time { "Pending" } else { "InService" }));
        let instances = live.chain(pool.dying().map(|machine| (machine, "Terminating"))).map(|(machine, phase)| {
            let template = pool.template_id.as_ref().map_or(String::new(), |id| {
                format!("<LaunchTemplate><LaunchTemplateId>{id}</LaunchTemplateId><Version>{}</Version></LaunchTemplate>", machine.revision + 1)
            });
            format!(
                "<member>{template}<InstanceId>{}</InstanceId><InstanceType>{}</InstanceType><AvailabilityZone>us-east-1{}</AvailabilityZone><LifecycleState>{phase}</LifecycleState><ProtectedFromScaleIn>false</ProtectedFromScaleIn></member>",
                machine.id, instance_type(pool), machine.zone
            )
        });
        format!(
            "{}<MinSize>{}</MinSize><DesiredCapacity>{}</DesiredCapacity><WarmPoolSize>{}</WarmPoolSize><Instances>{}</Instances>",
            &found[0],
            pool.min,
            pool.size,
            u32::from(pool.has_warm_pool),
            instances.collect::<String>()
        )
    };
    name.replace_all(&stale.replace_all(listing, ""), fill).into()
}
