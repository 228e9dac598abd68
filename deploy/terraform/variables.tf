variable "name" {
  description = "The start of the names of the queues, the rules and the role. Give each cluster its own."
  type        = string
  default     = "nth"

  validation {
    condition     = can(regex("^[A-Za-z0-9_-]{1,40}$", var.name))
    error_message = "name takes 1 to 40 letters, digits, dashes and underscores."
  }
}

variable "oidc_provider_arn" {
  description = "The cluster's IAM OIDC provider, for IRSA. Without it, the role is for EKS Pod Identity."
  type        = string
  default     = null

  validation {
    condition     = var.oidc_provider_arn == null || can(regex("^arn:[^/]+:oidc-provider/.+", var.oidc_provider_arn))
    error_message = "oidc_provider_arn takes the provider's ARN, not the issuer's URL."
  }
}

variable "namespace" {
  description = "The namespace of the Helm release."
  type        = string
  default     = "kube-system"
}

variable "service_account" {
  description = "The processor's service account. The default is that of a Helm release named nth."
  type        = string
  default     = "nth-aws-node-termination-handler"
}

variable "max_receive_count" {
  description = "Deliveries of one message before it moves to the dead-letter queue."
  type        = number
  default     = 100

  validation {
    condition     = var.max_receive_count >= 1 && var.max_receive_count <= 1000
    error_message = "max_receive_count takes 1 to 1000."
  }
}

variable "launch_hooks" {
  description = "Route launch lifecycle actions too. Each is completed once its node is Ready."
  type        = bool
  default     = false
}

variable "heartbeats" {
  description = "Allow what HEARTBEAT_INTERVAL needs."
  type        = bool
  default     = false
}

variable "poll_spot_requests" {
  description = "Allow what POLL_SPOT_REQUESTS needs."
  type        = bool
  default     = false
}

variable "poll_lifecycle_state" {
  description = "Allow what POLL_LIFECYCLE_STATE needs."
  type        = bool
  default     = false
}

variable "poll_instance_status" {
  description = "Allow what POLL_INSTANCE_STATUS needs."
  type        = bool
  default     = false
}

variable "wait_for_load_balancers" {
  description = "Allow what WAIT_FOR_LOAD_BALANCERS needs."
  type        = bool
  default     = false
}

variable "reserve_capacity" {
  description = "Allow what doctor checks with RESERVE_CAPACITY."
  type        = bool
  default     = false
}

variable "tags" {
  description = "Tags for the queues, the rules and the role."
  type        = map(string)
  default     = {}
}
