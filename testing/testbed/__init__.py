"""Real servers on loopback for Setu's tests, benchmarks and soak. Not shipped."""

import os

# Clients that would otherwise probe cloud metadata addresses or report usage.
os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
os.environ["GCSFS_EXPERIMENTAL_ZB_HNS_SUPPORT"] = "false"
os.environ["SNOWFLAKE_DISABLE_PLATFORM_DETECTION"] = "true"
