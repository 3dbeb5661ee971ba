SELECT
    CAST('{{sl_start_day}}' AS DATE) AS closed_on,
    count(*) AS trips_so_far,
    round(sum(fare), 2) AS revenue_so_far
FROM clean.priced_trips
WHERE ridden_on < '{{sl_end_day}}'
