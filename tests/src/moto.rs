//! AWS as emulated by moto, whose authors read AWS's protocols independently of us.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use reqwest::RequestBuilder;
use serde_json::{Value, json};

use crate::process::Process;
use crate::{assets, ports, wait};

const VERSION: &str = "5.2.7";

/// The region that holds everything.
pub const REGION: &str = "us-east-1";

/// A moto server on loopback. It stops when this is dropped.
pub struct Moto {
    url: String,
    client: reqwest::Client,
    _server: Process,
}

impl Moto {
    /// Starts a server. The first use installs moto into the cache, which needs `python3`.
    pub async fn start() -> Result<Self> {
        let python = tokio::task::spawn_blocking(install).await??;
        let address = ports::free_address()?;
        let mut command = Command::new(python);
        command
            .env_clear()
            .env("AWS_EC2_METADATA_DISABLED", "true")
            .env("MOTO_EC2_LOAD_DEFAULT_AMIS", "false")
            .args(["-m", "moto.server", "--host", &address.ip().to_string()])
            .args(["--port", &address.port().to_string()]);
        let mut server = Process::spawn(command)?;
        wait::until("moto to listen", async || {
            server.ensure_running()?;
            Ok(tokio::net::TcpStream::connect(address).await.is_ok())
        })
        .await?;
        Ok(Self {
            url: format!("http://{address}"),
            client: reqwest::Client::builder().no_proxy().build()?,
            _server: server,
        })
    }

    /// The endpoint of every service.
    pub fn url(&self) -> &str {
        &self.url
    }

    /// Creates a queue with these attributes, and returns its URL.
    pub async fn create_queue(&self, name: &str, attributes: Value) -> Result<String> {
        let request = json!({"QueueName": name, "Attributes": attributes});
        let answer = self.sqs("CreateQueue", request).await?;
        Ok(answer["QueueUrl"].as_str().context("no QueueUrl")?.into())
    }

    /// Sends a message. On a FIFO queue, all are in one group.
    pub async fn send(&self, queue_url: &str, body: &str) -> Result<()> {
        let mut request = json!({"QueueUrl": queue_url, "MessageBody": body});
        if queue_url.ends_with(".fifo") {
            request["MessageGroupId"] = json!("all");
            request["MessageDeduplicationId"] = json!(fastrand::u64(..).to_string());
        }
        self.sqs("SendMessage", request).await.map(drop)
    }

    /// One attribute of a queue.
    pub async fn attribute(&self, queue_url: &str, name: &str) -> Result<String> {
        let request = json!({"QueueUrl": queue_url, "AttributeNames": [name]});
        let answer = self.sqs("GetQueueAttributes", request).await?;
        let value = answer["Attributes"][name].as_str();
        Ok(value.with_context(|| format!("no {name}"))?.into())
    }

    /// How many messages a queue has: those that wait, and those in flight.
    pub async fn depth(&self, queue_url: &str) -> Result<(u32, u32)> {
        let request = json!({"QueueUrl": queue_url, "AttributeNames": ["All"]});
        let answer = self.sqs("GetQueueAttributes", request).await?;
        let count = |name: &str| -> Result<u32> {
            let value = answer["Attributes"][name].as_str();
            Ok(value.with_context(|| format!("no {name}"))?.parse()?)
        };
        Ok((
            count("ApproximateNumberOfMessages")?,
            count("ApproximateNumberOfMessagesNotVisible")?,
        ))
    }

    /// Launches an instance with one tag, and returns its id.
    pub async fn run_instance(&self, tag_key: &str) -> Result<String> {
        let form = form_urlencoded::Serializer::new(String::new())
            .extend_pairs([
                ("Action", "RunInstances"),
                ("Version", "2016-11-15"),
                ("ImageId", "ami-12345678"),
                ("MinCount", "1"),
                ("MaxCount", "1"),
                ("TagSpecification.1.ResourceType", "instance"),
                ("TagSpecification.1.Tag.1.Key", tag_key),
                ("TagSpecification.1.Tag.1.Value", "true"),
            ])
            .finish();
        let request = self.post("ec2", "application/x-www-form-urlencoded");
        let answer = answer(request.body(form)).await?;
        let id = (answer.split_once("<instanceId>")).and_then(|(_, rest)| rest.split_once('<'));
        Ok(id.context("no instanceId")?.0.into())
    }

    /// Puts an instance into a new Auto Scaling group that has a target group. Returns the latter's ARN.
    pub async fn put_behind_load_balancer(&self, instance_id: &str, group: &str) -> Result<String> {
        let call = async |service, version, action, fields: &[(&str, &str)]| {
            let mut form = vec![("Version".to_owned(), version)];
            form.extend(fields.iter().map(|(key, value)| (key.to_string(), *value)));
            self.query(service, action, &form).await
        };
        let first = |xml: String, name| elements(&xml, name).into_iter().next().context(name);
        let vpc = first(
            call("ec2", "2016-11-15", "DescribeVpcs", &[]).await?,
            "vpcId",
        )?;
        let fields = [
            ("Name", group),
            ("Protocol", "HTTP"),
            ("Port", "80"),
            ("VpcId", &vpc),
        ];
        let created = call(
            "elasticloadbalancing",
            "2015-12-01",
            "CreateTargetGroup",
            &fields,
        );
        let arn = first(created.await?, "TargetGroupArn")?;
        let fields = [
            ("LaunchConfigurationName", group),
            ("ImageId", "ami-12345678"),
            ("InstanceType", "m5.large"),
        ];
        call(
            "autoscaling",
            "2011-01-01",
            "CreateLaunchConfiguration",
            &fields,
        )
        .await?;
        let fields = [
            ("AutoScalingGroupName", group),
            ("LaunchConfigurationName", group),
            ("MinSize", "0"),
            ("MaxSize", "1"),
            ("DesiredCapacity", "0"),
            ("AvailabilityZones.member.1", "us-east-1a"),
            ("TargetGroupARNs.member.1", &arn),
        ];
        call(
            "autoscaling",
            "2011-01-01",
            "CreateAutoScalingGroup",
            &fields,
        )
        .await?;
        let fields = [
            ("AutoScalingGroupName", group),
            ("InstanceIds.member.1", instance_id),
        ];
        call("autoscaling", "2011-01-01", "AttachInstances", &fields).await?;
        Ok(arn)
    }

    /// Takes an instance out of a target group.
    pub async fn deregister(&self, arn: &str, instance_id: &str) -> Result<()> {
        let fields = [
            ("Version", "2015-12-01"),
            ("TargetGroupArn", arn),
            ("Targets.member.1.Id", instance_id),
        ];
        let fields = fields.map(|(key, value)| (key.to_owned(), value));
        self.query("elasticloadbalancing", "DeregisterTargets", &fields)
            .await
            .map(drop)
    }

    /// Creates a CloudFormation stack, and returns its outputs by name.
    pub async fn create_stack(
        &self,
        name: &str,
        template: &str,
        parameters: &[(&str, &str)],
    ) -> Result<BTreeMap<String, String>> {
        let mut form = vec![
            ("StackName".to_owned(), name),
            ("TemplateBody".to_owned(), template),
            ("Capabilities.member.1".to_owned(), "CAPABILITY_IAM"),
        ];
        for (n, (key, value)) in (1..).zip(parameters) {
            form.push((format!("Parameters.member.{n}.ParameterKey"), key));
            form.push((format!("Parameters.member.{n}.ParameterValue"), value));
        }
        self.query("cloudformation", "CreateStack", &form).await?;
        let stack = self
            .query("cloudformation", "DescribeStacks", &form[..1])
            .await?;
        let outputs = elements(&stack, "OutputKey").into_iter();
        Ok(outputs.zip(elements(&stack, "OutputValue")).collect())
    }

    /// The actions that a managed IAM policy names.
    pub async fn policy_actions(&self, arn: &str) -> Result<BTreeSet<String>> {
        let form = [
            ("PolicyArn".to_owned(), arn),
            ("VersionId".to_owned(), "v1"),
        ];
        let answer = self.query("iam", "GetPolicyVersion", &form).await?;
        let document = elements(&answer, "Document").pop().context("no Document")?;
        let document: Value = serde_json::from_str(&document)?;
        let statements = document["Statement"].as_array().context("no Statement")?;
        let actions = statements
            .iter()
            .filter_map(|statement| statement["Action"].as_array());
        Ok(actions
            .flatten()
            .filter_map(|action| Some(action.as_str()?.to_owned()))
            .collect())
    }

    /// Puts an event's source, type and detail on the default EventBridge bus.
    pub async fn put_event(&self, event: &Value) -> Result<()> {
        let entry = json!({
            "Source": event["source"],
            "DetailType": event["detail-type"],
            "Detail": event["detail"].to_string(),
        });
        let request = self
            .post("events", "application/x-amz-json-1.1")
            .header("x-amz-target", "AWSEvents.PutEvents")
            .body(json!({"Entries": [entry]}).to_string());
        let answer: Value = serde_json::from_str(&answer(request).await?)?;
        ensure!(answer["FailedEntryCount"] == 0, "moto answered {answer}");
        Ok(())
    }

    async fn query(
        &self,
        service: &str,
        action: &str,
        fields: &[(String, &str)],
    ) -> Result<String> {
        let form = form_urlencoded::Serializer::new(String::new())
            .append_pair("Action", action)
            .extend_pairs(fields)
            .finish();
        let request = self.post(service, "application/x-www-form-urlencoded");
        answer(request.body(form)).await
    }

    async fn sqs(&self, action: &str, request: Value) -> Result<Value> {
        let request = self
            .post("sqs", "application/x-amz-json-1.0")
            .header("x-amz-target", format!("AmazonSQS.{action}"))
            .body(request.to_string());
        Ok(serde_json::from_str(&answer(request).await?)?)
    }

    /// Moto checks no signature, but takes the service and region from its scope.
    fn post(&self, service: &str, content_type: &str) -> RequestBuilder {
        let authorization = format!(
            "AWS4-HMAC-SHA256 Credential=testbed/20300101/{REGION}/{service}/aws4_request, \
             SignedHeaders=host, Signature=0"
        );
        self.client
            .post(&self.url)
            .timeout(wait::TIMEOUT)
            .header("authorization", authorization)
            .header("content-type", content_type)
    }
}

/// The text of each XML element of this name.
fn elements(xml: &str, name: &str) -> Vec<String> {
    let opening = format!("<{name}>");
    let rests = xml.split(&opening).skip(1);
    rests
        .filter_map(|rest| Some(rest.split_once('<')?.0.to_owned()))
        .collect()
}

async fn answer(request: RequestBuilder) -> Result<String> {
    let response = request.send().await?;
    let (status, body) = (response.status(), response.text().await?);
    ensure!(status.is_success(), "moto answered {status}: {body}");
    Ok(body)
}

/// The interpreter of a virtual environment that has moto.
fn install() -> Result<PathBuf> {
    let cache = assets::cache_folder()?;
    fs::create_dir_all(&cache)?;
    let lock = File::create(cache.join("moto.lock"))?;
    lock.lock()?;

    let venv = cache.join(format!("moto-{VERSION}"));
    let (python, complete) = (venv.join("bin/python"), venv.join("complete"));
    if !(complete.exists() && python.exists()) {
        run(Command::new("python3")
            .args(["-m", "venv", "--clear"])
            .arg(&venv))?;
        run(Command::new(&python)
            .args(["-m", "pip", "install", "--quiet", "--no-compile"])
            .arg(format!("moto[server]=={VERSION}")))?;
        File::create(complete)?;
    }
    Ok(python)
}

fn run(command: &mut Command) -> Result<()> {
    let failure = format!("cannot install moto, which needs python3 with venv: {command:?}");
    let output = command.output().context(failure.clone())?;
    ensure!(
        output.status.success(),
        "{failure}\n{}{}",
        String::from_utf8_lossy(&output.stdout),
        String::from_utf8_lossy(&output.stderr)
    );
    Ok(())
}
