SELECT
    o.order_id,
    c.customer_key,
    CAST(o.ordered_at AS date) AS ordered_on,
    round(o.amount, 2) AS amount,
    greatest(o.loaded_at, c.loaded_at) AS loaded_at
FROM shop.orders AS o
LEFT JOIN mart.dim_customer AS c
    ON c.customer_id = o.customer_id
    AND (o.ordered_at >= c.valid_from OR c.valid_from IS NULL)
    AND (o.ordered_at < c.valid_to OR c.valid_to IS NULL)
-- What has been loaded since the last run. A customer may come later than their order.
WHERE greatest(o.loaded_at, c.loaded_at) >= '{{sl_start_date}}'
