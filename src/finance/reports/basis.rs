//! The records that each kind of figure needs. A tab that cannot be had costs only the figures whose basis names it.

use std::str::SplitWhitespace;

pub struct Basis {
    /// What a `Partial` line calls the figures.
    pub name: &'static str,
    /// Each need is a stream, and the fields that are read from its tab, separated by spaces.
    needs: &'static [&'static [(&'static str, &'static str)]],
    pub history: History,
}

/// How much of the account's past some figures need.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum History {
    /// They are of the present, which `since` does not narrow.
    None,
    /// They hold for any span of time, and for any choice of records.
    Any,
    /// The columns that are named need every record, and the others need those of their own month.
    ForColumns(&'static [&'static str]),
    /// They need every record.
    Whole,
}

impl Basis {
    /// Each stream with its fields. A stream may come more than once.
    pub fn needs(&self) -> impl Iterator<Item = (&'static str, SplitWhitespace<'static>)> + use<> {
        self.needs.iter().copied().flatten().map(|(stream, fields)| (*stream, fields.split_whitespace()))
    }
}

type Needs = &'static [(&'static str, &'static str)];

const ITEMS: Needs = &[
    ("subscriptions", "id status"),
    ("subscription_items", "subscription customer currency product product_name mrr mrr_note"),
];
const ISSUED: Needs = &[("invoices", "id status currency total tax finalized_at voided_at created")];
const PAYMENTS: Needs =
    &[("invoice_payments", "invoice status currency amount_paid created paid_at payment_intent charge")];
const CHARGES: Needs = &[("charges", "id status currency amount amount_captured captured created payment_intent")];
const DEBTS: Needs = &[
    ("invoices", "customer customer_name due_date paid_at written_off_at starting_balance ending_balance"),
    ("credit_notes", "id invoice currency total tax pre_payment_amount created voided_at"),
];
const TRANSACTIONS: Needs = &[("balance_transactions", "source reporting_category currency amount fee net created")];
const PAYOUTS: Needs = &[("payouts", "id status currency amount arrival_date automatic")];
const SERVICE: Needs = &[
    ("invoice_line_items", "id invoice currency billed period_start period_end"),
    ("credit_notes", "refund_ids out_of_band_amount"),
    ("credit_note_line_items", "credit_note invoice_line_item currency billed"),
    ("refunds", "id status charge currency amount created"),
    ("disputes", "id charge currency amount"),
];

pub const NOTHING: Basis = Basis { name: "nothing", needs: &[], history: History::None };
pub const MRR: Basis = Basis { name: "MRR", needs: &[ITEMS], history: History::None };
pub const MRR_HISTORY: Basis = Basis {
    name: "MRR by month",
    needs: &[
        ITEMS,
        &[
            ("subscriptions", "customer customer_name cancel_at canceled_at ended_at"),
            (
                "invoice_line_items",
                "subscription subscription_item currency amount discount_amount billed mrr mrr_after_discount mrr_note \
                 discount_end period_start period_end",
            ),
            ("invoiceitems", "invoice subscription currency mrr mrr_note period_start period_end"),
        ],
    ],
    history: History::Whole,
};
pub const BILLINGS: Basis = Basis {
    name: "billings",
    needs: &[ISSUED, &[("invoice_line_items", "invoice currency product product_name billed discount_amount tax")]],
    history: History::Any,
};
pub const UNINVOICED: Basis =
    Basis { name: "payments that have no invoice", needs: &[CHARGES, PAYMENTS], history: History::Whole };
pub const OPEN_INVOICES: Basis = Basis {
    name: "open invoices",
    needs: &[&[("invoices", "status customer customer_name currency amount_remaining due_date finalized_at created")]],
    history: History::None,
};
pub const RECONCILIATION: Basis = Basis {
    name: "payouts",
    needs: &[PAYOUTS, &[("balance_transactions", "payout source reporting_category currency amount fee net")]],
    history: History::Any,
};
pub const RECEIVABLES: Basis = Basis {
    name: "receivables by month",
    needs: &[ISSUED, PAYMENTS, DEBTS],
    history: History::ForColumns(&["opening", "paid", "credited", "voided", "written_off", "closing"]),
};
pub const PAST_DEBTS: Basis = Basis { name: "receivables", history: History::Whole, ..RECEIVABLES };
pub const BALANCE: Basis = Basis {
    name: "the Stripe balance",
    needs: &[TRANSACTIONS, PAYOUTS],
    history: History::ForColumns(&["opening", "closing"]),
};
pub const TAX: Basis = Basis {
    name: "tax",
    needs: &[
        ISSUED,
        &[("invoices", "tax_by_place"), ("credit_notes", "invoice currency tax tax_by_place created voided_at")],
    ],
    history: History::Whole,
};
pub const EARNED: Basis = Basis {
    name: "earned revenue",
    needs: &[ISSUED, PAYMENTS, CHARGES, DEBTS, SERVICE, TRANSACTIONS],
    history: History::Whole,
};
pub const JOURNAL: Basis = Basis {
    name: "the journal",
    needs: &[ISSUED, PAYMENTS, CHARGES, DEBTS, SERVICE, TRANSACTIONS, PAYOUTS],
    history: History::Whole,
};
pub const INVOICE_CHECKS: Basis = Basis {
    name: "the checks of invoices",
    needs: &[
        ISSUED,
        PAYMENTS,
        DEBTS,
        &[("invoices", "shipping_amount credited_amount amount_remaining"), ("invoice_line_items", "currency billed")],
    ],
    history: History::Whole,
};
pub const PAYMENT_CHECKS: Basis = Basis {
    name: "the checks of payments",
    needs: &[
        CHARGES,
        PAYMENTS,
        TRANSACTIONS,
        &[("charges", "amount_refunded"), ("refunds", "status charge currency amount")],
    ],
    history: History::Whole,
};
