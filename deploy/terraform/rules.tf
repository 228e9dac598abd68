locals {
  patterns = {
    interruption = jsonencode({
      source = ["aws.ec2"]
      detail-type = [
        "EC2 Spot Instance Interruption Warning",
        "EC2 Instance Rebalance Recommendation",
        "EC2 Capacity Reservation Instance Interruption Warning",
        # For ENABLE_CAPACITY_BLOCK_DRAINING. AWS's documents give both names.
        "Capacity Block Expiration Warning",
        "Capacity Block Reservation Expiration Warning",
      ]
    })
    state-change = jsonencode({
      source      = ["aws.ec2"]
      detail-type = ["EC2 Instance State-change Notification"]
      detail      = { state = ["stopping", "stopped", "shutting-down", "terminated"] }
    })
    scheduled-change = jsonencode({
      source      = ["aws.health"]
      detail-type = ["AWS Health Event"]
      detail      = { service = ["EC2"], eventTypeCategory = ["scheduledChange"] }
    })
    terminate-action = jsonencode({
      source      = ["aws.autoscaling"]
      detail-type = ["EC2 Instance-terminate Lifecycle Action"]
    })
    launch-action = jsonencode({
      source      = ["aws.autoscaling"]
      detail-type = ["EC2 Instance-launch Lifecycle Action"]
    })
  }
}

# Launches are off by default: the processor would also complete hooks that serve another purpose.
resource "aws_cloudwatch_event_rule" "events" {
  for_each = { for kind, pattern in local.patterns : kind => pattern if kind != "launch-action" || var.launch_hooks }

  name          = "${var.name}-${each.key}"
  event_pattern = each.value
  tags          = var.tags
}

resource "aws_cloudwatch_event_target" "queue" {
  for_each = aws_cloudwatch_event_rule.events

  rule      = each.value.name
  target_id = "queue"
  arn       = aws_sqs_queue.events.arn
}
