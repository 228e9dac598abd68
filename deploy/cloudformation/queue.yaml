AWSTemplateFormatVersion: "2010-09-09"
Description: The queue, EventBridge rules and IAM policy for nth-queue-processor.

Parameters:
  MaxReceiveCount:
    Description: Deliveries of one message before it moves to the dead-letter queue.
    Type: Number
    Default: 100
    MinValue: 1
    MaxValue: 1000
  LaunchHooks:
    Description: Route launch lifecycle actions too. Each is completed once its node is Ready.
    Type: String
    Default: "false"
    AllowedValues: ["true", "false"]
  Heartbeats:
    Description: Allow what HEARTBEAT_INTERVAL needs.
    Type: String
    Default: "false"
    AllowedValues: ["true", "false"]
  PollSpotRequests:
    Description: Allow what POLL_SPOT_REQUESTS needs.
    Type: String
    Default: "false"
    AllowedValues: ["true", "false"]
  PollLifecycleState:
    Description: Allow what POLL_LIFECYCLE_STATE needs.
    Type: String
    Default: "false"
    AllowedValues: ["true", "false"]
  PollInstanceStatus:
    Description: Allow what POLL_INSTANCE_STATUS needs.
    Type: String
    Default: "false"
    AllowedValues: ["true", "false"]
  WaitForLoadBalancers:
    Description: Allow what WAIT_FOR_LOAD_BALANCERS needs.
    Type: String
    Default: "false"
    AllowedValues: ["true", "false"]
  ReserveCapacity:
    Description: Allow what doctor checks with RESERVE_CAPACITY.
    Type: String
    Default: "false"
    AllowedValues: ["true", "false"]

Conditions:
  WithLaunchHooks: !Equals [!Ref LaunchHooks, "true"]
  WithHeartbeats: !Equals [!Ref Heartbeats, "true"]
  WithSpotRequests: !Equals [!Ref PollSpotRequests, "true"]
  WithLifecycleState: !Equals [!Ref PollLifecycleState, "true"]
  WithInstanceStatus: !Equals [!Ref PollInstanceStatus, "true"]
  WithLoadBalancers: !Equals [!Ref WaitForLoadBalancers, "true"]
  WithGroups: !Or [!Condition WithLoadBalancers, !Equals [!Ref ReserveCapacity, "true"]]

Resources:
  Queue:
    Type: AWS::SQS::Queue
    UpdateReplacePolicy: Delete
    DeletionPolicy: Delete
    Properties:
      # A message stays in the queue while its drain runs, and a hook can wait for 48 hours.
      MessageRetentionPeriod: 172800
      SqsManagedSseEnabled: true
      RedrivePolicy:
        deadLetterTargetArn: !GetAtt DeadLetterQueue.Arn
        maxReceiveCount: !Ref MaxReceiveCount

  DeadLetterQueue:
    Type: AWS::SQS::Queue
    UpdateReplacePolicy: Delete
    DeletionPolicy: Delete
    Properties:
      MessageRetentionPeriod: 1209600
      SqsManagedSseEnabled: true

  QueuePolicy:
    Type: AWS::SQS::QueuePolicy
    Properties:
      Queues: [!Ref Queue]
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          # A message can drain a node, so no other account's rule may send one.
          - Effect: Allow
            Principal:
              Service: events.amazonaws.com
            Action: sqs:SendMessage
            Resource: !GetAtt Queue.Arn
            Condition:
              ArnLike:
                aws:SourceArn: !Sub arn:${AWS::Partition}:events:${AWS::Region}:${AWS::AccountId}:rule/*

  InterruptionRule:
    Type: AWS::Events::Rule
    Properties:
      EventPattern:
        source: [aws.ec2]
        detail-type:
          - EC2 Spot Instance Interruption Warning
          - EC2 Instance Rebalance Recommendation
          - EC2 Capacity Reservation Instance Interruption Warning
          # For ENABLE_CAPACITY_BLOCK_DRAINING. AWS's documents give both names.
          - Capacity Block Expiration Warning
          - Capacity Block Reservation Expiration Warning
      Targets:
        - Id: queue
          Arn: !GetAtt Queue.Arn

  StateChangeRule:
    Type: AWS::Events::Rule
    Properties:
      EventPattern:
        source: [aws.ec2]
        detail-type: [EC2 Instance State-change Notification]
        detail:
          state: [stopping, stopped, shutting-down, terminated]
      Targets:
        - Id: queue
          Arn: !GetAtt Queue.Arn

  ScheduledChangeRule:
    Type: AWS::Events::Rule
    Properties:
      EventPattern:
        source: [aws.health]
        detail-type: [AWS Health Event]
        detail:
          service: [EC2]
          eventTypeCategory: [scheduledChange]
      Targets:
        - Id: queue
          Arn: !GetAtt Queue.Arn

  TerminateActionRule:
    Type: AWS::Events::Rule
    Properties:
      EventPattern:
        source: [aws.autoscaling]
        detail-type: [EC2 Instance-terminate Lifecycle Action]
      Targets:
        - Id: queue
          Arn: !GetAtt Queue.Arn

  # Off by default: the processor would also complete launch hooks that serve another purpose.
  LaunchActionRule:
    Type: AWS::Events::Rule
    Condition: WithLaunchHooks
    Properties:
      EventPattern:
        source: [aws.autoscaling]
        detail-type: [EC2 Instance-launch Lifecycle Action]
      Targets:
        - Id: queue
          Arn: !GetAtt Queue.Arn

  # An option that is off repeats a required action, since moto cannot deploy AWS::NoValue in a list.
  ProcessorPolicy:
    Type: AWS::IAM::ManagedPolicy
    Properties:
      Description: What nth-queue-processor calls.
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Action:
              - sqs:ChangeMessageVisibility
              - sqs:DeleteMessage
              # For doctor.
              - sqs:GetQueueAttributes
              - sqs:ReceiveMessage
            Resource: !GetAtt Queue.Arn
          - Effect: Allow
            Action:
              - autoscaling:CompleteLifecycleAction
              - !If [WithHeartbeats, "autoscaling:RecordLifecycleActionHeartbeat", "autoscaling:CompleteLifecycleAction"]
            Resource: !Sub arn:${AWS::Partition}:autoscaling:${AWS::Region}:${AWS::AccountId}:autoScalingGroup:*:autoScalingGroupName/*
          # These actions cannot be limited to a resource.
          - Effect: Allow
            Action:
              - ec2:DescribeInstances
              - autoscaling:DescribeLifecycleHooks
              - !If [WithInstanceStatus, "ec2:DescribeInstanceStatus", "ec2:DescribeInstances"]
              - !If [WithSpotRequests, "ec2:DescribeSpotInstanceRequests", "ec2:DescribeInstances"]
              - !If [WithLifecycleState, "autoscaling:DescribeAutoScalingInstances", "ec2:DescribeInstances"]
              - !If [WithGroups, "autoscaling:DescribeAutoScalingGroups", "ec2:DescribeInstances"]
              - !If [WithLoadBalancers, "elasticloadbalancing:DescribeTargetHealth", "ec2:DescribeInstances"]
            Resource: "*"

Outputs:
  QueueURL:
    Description: The value of QUEUE_URL.
    Value: !Ref Queue
  DeadLetterQueueURL:
    Description: Where messages go that could not be read or acted on.
    Value: !Ref DeadLetterQueue
  PolicyArn:
    Description: The policy to attach to the processor's role.
    Value: !Ref ProcessorPolicy
