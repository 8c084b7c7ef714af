version: 1
name: orders
source: sqlite:///in.db
destination: {url: "sqlite:///out.db", checkpoints: local}
rejects: rejects.jsonl
params: {LEAST: "0"}
defaults: {mode: append}
streams:
  orders:
    cursor: id
    steps:
      - filter: {where: "id > 0"}
      - validate: {checks: ["amount >= ${LEAST}"]}
      - compute: {columns: {doubled: "amount * 2"}}
      - mask: {columns: {email: hash}}
schedule: {cron: "0 3 * * *", timezone: Europe/Berlin}
