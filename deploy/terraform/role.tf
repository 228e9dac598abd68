locals {
  # arn:PARTITION:sqs:REGION:ACCOUNT:NAME
  arn    = split(":", aws_sqs_queue.events.arn)
  groups = "arn:${local.arn[1]}:autoscaling:${local.arn[3]}:${local.arn[4]}:autoScalingGroup:*:autoScalingGroupName/*"
  issuer = var.oidc_provider_arn == null ? "" : split(":oidc-provider/", var.oidc_provider_arn)[1]

  trust_irsa = jsonencode({
    Version = "2012-10-17"
    Statement = [{
      Effect    = "Allow"
      Principal = { Federated = var.oidc_provider_arn }
      Action    = "sts:AssumeRoleWithWebIdentity"
      Condition = {
        StringEquals = {
          "${local.issuer}:aud" = "sts.amazonaws.com"
          "${local.issuer}:sub" = "system:serviceaccount:${var.namespace}:${var.service_account}"
        }
      }
    }]
  })

  trust_pod_identity = jsonencode({
    Version = "2012-10-17"
    Statement = [{
      Effect    = "Allow"
      Principal = { Service = "pods.eks.amazonaws.com" }
      Action    = ["sts:AssumeRole", "sts:TagSession"]
    }]
  })
}

resource "aws_iam_role" "processor" {
  name               = "${var.name}-queue-processor"
  assume_role_policy = var.oidc_provider_arn == null ? local.trust_pod_identity : local.trust_irsa
  tags               = var.tags
}

resource "aws_iam_policy" "processor" {
  name        = "${var.name}-queue-processor"
  description = "What nth-queue-processor calls."
  tags        = var.tags

  policy = jsonencode({
    Version = "2012-10-17"
    Statement = [
      {
        Effect   = "Allow"
        Action   = ["sqs:ChangeMessageVisibility", "sqs:DeleteMessage", "sqs:GetQueueAttributes", "sqs:ReceiveMessage"]
        Resource = aws_sqs_queue.events.arn
      },
      {
        Effect = "Allow"
        Action = compact([
          "autoscaling:CompleteLifecycleAction",
          var.heartbeats ? "autoscaling:RecordLifecycleActionHeartbeat" : "",
        ])
        Resource = local.groups
      },
      {
        Effect = "Allow"
        Action = compact([
          "ec2:DescribeInstances",
          "autoscaling:DescribeLifecycleHooks",
          var.poll_instance_status ? "ec2:DescribeInstanceStatus" : "",
          var.poll_spot_requests ? "ec2:DescribeSpotInstanceRequests" : "",
          var.poll_lifecycle_state ? "autoscaling:DescribeAutoScalingInstances" : "",
          var.wait_for_load_balancers || var.reserve_capacity ? "autoscaling:DescribeAutoScalingGroups" : "",
          var.wait_for_load_balancers ? "elasticloadbalancing:DescribeTargetHealth" : "",
        ])
        # These actions cannot be limited to a resource.
        Resource = "*"
      },
    ]
  })
}

resource "aws_iam_role_policy_attachment" "processor" {
  role       = aws_iam_role.processor.name
  policy_arn = aws_iam_policy.processor.arn
}
