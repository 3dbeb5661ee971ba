-- sl_start_ts and sl_end_ts say when a version was loaded. An order needs to know when it held.
SELECT
    customer_id || '-' || row_number() OVER versions AS customer_key,
    customer_id,
    segment,
    city,
    -- The first version that we know of also stands for the time before it.
    CASE WHEN row_number() OVER versions > 1 THEN updated_at END AS valid_from,
    lead(updated_at) OVER versions AS valid_to,
    loaded_at
FROM shop.customers
WINDOW versions AS (PARTITION BY customer_id ORDER BY updated_at)
