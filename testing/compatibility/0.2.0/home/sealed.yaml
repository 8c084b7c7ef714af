source: sqlite:///in.db
destination: sqlite:///sealed.db
streams:
  orders:
    steps:
      - mask: {columns: {email: hash}, key: "sealed:gAAAAABrNmi_4DFuHLY-PQQbwGHcPJyOzKXQIb7P2q640-oLQNmq0eixzcOr-nkGupBXp5ifsS6G2xewkY5KC7Gg-bb1zk9S6S0SqDIu9uS3loOnJdlfQgmDRhMrQNt38_i64BGZvGsmfMJEV0tZ0QMamTFrNo4iug=="}
