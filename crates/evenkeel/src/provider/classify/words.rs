//! The ways providers put each meaning. The table in `rules` says what follows from them.

use super::matcher::Phrases;

/// Some limit was met, of whatever sort.
pub(super) const A_LIMIT: Phrases =
    &["limit|quota|exceed|exhaust|throttl|too many|allowance|allocation|used (up|all)", "限|额度|配额|次数"];

/// A window that passes while a caller waits.
pub(super) const SHORT_PERIOD: Phrases = &[
    r"(\bper ?|/ ?|\b(a|each|every|one) )(\d+ ?)?(minute|min|second|sec)s?\b",
    r"\b(per|every) \d+ ?s\b",
    r"\b([rtq]p[ms]|[io]tpm)\b",
    "concurren|simultaneous|parallel requests|in flight",
    "每分钟|每秒|分钟内|并发",
];

/// A window of an hour or more.
pub(super) const LONG_PERIOD: Phrases = &[
    r"(\bper ?|/ ?|\b(each|every|this|the) )(\d+ ?)?(hour|day|week|month)s?\b",
    r"\b(hourly|daily|weekly|monthly|today|tomorrow|[rt]p[hd])\b",
    r"\b(\d+|five|seven) ?(h|hour|day)s? (\w+ )?(limit|window|quota|period|cap)",
    "billing (cycle|period)",
    "小时|每日|每天|今日|当日|每周|本周|每月|本月",
];

/// Codes that mean money, whatever the message says.
pub(super) const MONEY_CODES: Phrases = &[
    "insufficient (user )?(quota|balance|credit|fund)",
    "billing|arrear|overdue|payment required|spend(ing)? limit|budget exceeded|usage limit|current quota",
];

pub(super) const MONEY: Phrases = &[
    r"(insufficient|not enough|out of|no|no more|negative) (\w+ )?(balance|credits?|funds)\b",
    r"\b(balance|credits?|funds)\b.*(too low|insufficient|not enough|exhausted|depleted|used up|expired|run out)",
    r"(used|exceeded|exhausted|depleted|requires more) .*\bcredits\b",
    r"(spend|spending|credit|billing|budget|cost|hard) (limit|cap)|budget.*exceeded|exceeded.*budget",
    "payment (is )?required|past due|unpaid|arrear|good standing|recharge|top up",
    "billing.*(not active|disabled|be enabled)|enable billing",
    "余额|欠费|充值",
];

/// An allowance is spent, with no word on how soon it comes back.
pub(super) const QUOTA_SPENT: Phrases = &[
    "(quota|usage limit).*(exceeded|exhausted|reached|used up|insufficient)",
    "(exceeded|exhausted|reached|hit|out of|insufficient|no).*(quota|usage limit)",
    "额度|配额|使用上限",
];

pub(super) const SLOW_DOWN: Phrases =
    &["rate ?limit|too many requests|throttl|too (quickly|fast|frequent)", "频率|频繁|限流|速率"];

/// The provider has no room, whatever the caller's own limits.
pub(super) const CAPACITY: Phrases = &[
    r"overload|capacity|\bbusy\b|saturated",
    "(high|heavy) (demand|traffic|load|volume)",
    "queue (is )?(full|exceeded)",
    r"(is|currently|still) loading|loading model|model (is )?not ready|warming up",
    r"^resource exhausted\nplease try again",
    "负载|繁忙|饱和|过载",
];

pub(super) const CONTEXT_CODES: Phrases = &["context (length|size|window)|too many prompt tokens"];

pub(super) const CONTEXT: Phrases = &[
    r"(exceed|longer|larger|greater|over|too (long|large)|max).*context (length|size|window|limit)",
    r"context (length|size|window|limit).*(exceed|overflow|is only|too)",
    r"\b(prompt|inputs?|messages|conversation)\b.*too (long|many tokens)",
    r"(prompt|input) (tokens?|length).*exceed",
    r"max(imum)? (prompt|input|model|sequence) (length|len|tokens)",
    r"inputs tokens \+",
    "上下文|超长",
];

pub(super) const TOO_LARGE: Phrases =
    &["(request|payload|body|entity)( size)?( is)? too (large|big)", "tokens per request"];

pub(super) const POLICY_CODES: Phrases =
    &["content (filter|policy)|policy violation|moderation|prohibited|safety|data inspection|sensitive"];

pub(super) const POLICY: Phrases = &[
    "content (management |filtering )?policy|usage (policy|policies|guidelines)",
    r"\bflagged\b|safety (system|filter)|(inappropriate|unsafe|sensitive) content",
    "敏感|违规|不安全",
];

pub(super) const BAD_KEY: Phrases = &[
    r"(invalid|incorrect|missing|wrong|expired|no) (x )?(api ?key|credentials|access token)",
    r"api ?key (is )?(not valid|invalid|expired|missing|not found)",
    "unauthenticated|unauthorized|authentication (error|fail)",
];

pub(super) const NO_SUCH_MODEL: Phrases = &[
    r"\b(model|deployment)s?\b.*(not found|not exist|doesnt exist|decommissioned|no longer)",
    r"(unknown|invalid|unsupported|no such) model\b|not a valid model",
    "模型不存在",
];
