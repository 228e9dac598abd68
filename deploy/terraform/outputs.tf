output "queue_url" {
  description = "The chart's queueURL."
  value       = aws_sqs_queue.events.url
}

output "dead_letter_queue_url" {
  description = "Where messages go that could not be read or acted on."
  value       = aws_sqs_queue.dead_letters.url
}

output "role_arn" {
  description = "The processor's role."
  value       = aws_iam_role.processor.arn
}

output "policy_arn" {
  description = "That role's policy, for a role of your own."
  value       = aws_iam_policy.processor.arn
}
