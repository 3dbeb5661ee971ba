version: 1
table:
  name: trips
  pattern: trips.*\.csv
  comment: Finished trips, delivered in batches. A trip that is sent again replaces the first.
  tags: [core]
  metadata:
    writeStrategy:
      type: DELETE_THEN_INSERT
      key: [trip_id]
  attributes:
    - {name: trip_id, type: long, required: true}
    - {name: bike_id, type: int, required: true, foreignKey: fleet.bikes.bike_id}
    - {name: from_station, type: int, required: true}
    - {name: to_station, type: int}
    - {name: ridden_on, type: date, required: true}
    - {name: minutes, type: int, required: true}
  expectations:
    - expect: is_unique('trip_id')
      failOnError: true
