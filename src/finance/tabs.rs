//! The preset's streams and their columns. After the key comes what a person looks for, and the ids come last.

use indexmap::IndexMap;

use super::Preset;

/// Customers and products come first, so that their names are known when the other records arrive.
const STREAMS: &str = "customers products prices subscriptions subscription_items invoices invoice_line_items \
    invoice_payments charges refunds payouts balance_transactions";
const CLOSE_STREAMS: &str = "credit_notes credit_note_line_items invoiceitems disputes";

pub fn streams(preset: Preset) -> Vec<&'static str> {
    STREAMS.split(' ').chain(CLOSE_STREAMS.split(' ').filter(|_| preset == Preset::Close)).collect()
}

/// Stripe gives these as a time, and means a day.
pub const DAYS: [&str; 2] = ["arrival_date", "available_on"];

/// `path=header` labels a column. The streams after those above are synced only if they are asked for.
const COLUMNS: [(&str, &str); 14] = [
    ("customers", "name email address.country=country currency balance delinquent phone description created"),
    ("products", "name active description created"),
    (
        "prices",
        "product_name nickname active currency unit_amount unit_amount_decimal recurring.interval=interval \
         recurring.interval_count=interval_count recurring.usage_type=usage_type billing_scheme created product",
    ),
    (
        "subscriptions",
        "customer_name status currency mrr mrr_note current_period_start current_period_end cancel_at_period_end \
         trial_end canceled_at ended_at created customer",
    ),
    (
        "subscription_items",
        "customer_name product_name status quantity interval interval_count currency mrr mrr_note customer product \
         price_id",
    ),
    (
        "invoices",
        "number customer_name status currency total amount_paid amount_remaining subtotal discount_amount tax \
         finalized_at due_date paid_at voided_at created collection_method customer_email customer subscription",
    ),
    (
        "invoice_line_items",
        "invoice_number product_name description quantity currency amount discount_amount tax billed period_start \
         period_end product",
    ),
    ("invoice_payments", "paid_at status currency amount_paid created payment_intent charge"),
    (
        "charges",
        "created customer_name status currency amount amount_captured amount_refunded description \
         payment_method_details.type=payment_method failure_message captured disputed customer payment_intent \
         balance_transaction",
    ),
    ("refunds", "created status currency amount reason charge balance_transaction"),
    ("payouts", "arrival_date status currency amount automatic method description failure_message created"),
    (
        "balance_transactions",
        "created reporting_category status currency amount fee net description available_on payout source",
    ),
    ("credit_notes", "number customer_name status currency total reason memo created invoice customer"),
    ("disputes", "created status currency amount reason evidence_details.due_by=evidence_due charge"),
];

/// The columns that the close adds.
const CLOSE_COLUMNS: [(&str, &str); 6] = [
    ("subscriptions", "cancel_at"),
    ("invoices", "written_off_at credited_amount shipping_amount starting_balance ending_balance tax_by_place"),
    ("invoice_line_items", "mrr mrr_after_discount mrr_note discount_end subscription subscription_item"),
    ("credit_notes", "tax pre_payment_amount out_of_band_amount voided_at tax_by_place refund_ids"),
    ("credit_note_line_items", "description currency billed tax invoice_line_item"),
    (
        "invoiceitems",
        "date customer_name description currency amount proration mrr mrr_note period_start period_end invoice customer \
         subscription",
    ),
];

/// The paths that a stream stores, each with its header if that is not the path.
pub fn columns(preset: Preset, stream: &str) -> Option<IndexMap<String, Option<String>>> {
    let lists = COLUMNS.iter().chain(CLOSE_COLUMNS.iter().filter(|_| preset == Preset::Close));
    let columns = lists.filter(|(name, _)| *name == stream).flat_map(|(_, columns)| columns.split_whitespace());
    let column = |column: &str| match column.split_once('=') {
        Some((path, header)) => (path.into(), Some(header.into())),
        None => (column.into(), None),
    };
    Some(columns.map(column).collect::<IndexMap<_, _>>()).filter(|columns| !columns.is_empty())
}
