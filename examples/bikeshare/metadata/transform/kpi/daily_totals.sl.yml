version: 1
task:
  comment: Running totals at the close of each day. A run writes the day of its interval.
  schedule: "0 0 * * *"
  dagRef: nightly
  writeStrategy:
    type: DELETE_THEN_INSERT
    key: [closed_on]
