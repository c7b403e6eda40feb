//! The ways providers put each meaning. The table in `rules` says what follows from them.

use super::matcher::Phrases;

/// Some limit was met, of whatever sort.
pub(super) const A_LIMIT: Phrases =
    &["limit|quota|exceed|exhaust|throttl|too many|allowance|allocation|used (up|all)", "限|额度|配额|次数"];

/// A window that passes while a caller waits.
pub(super) const SHORT_PERIOD: Phrases = &[
    r"(\bper ?|/ ?|\b(a|each|every|one) )(\d{1,3} ?)?(minute|min|second|sec)s?\b",
    r"\b(per|every) \d{1,3} ?s\b",
    r"\b([rtq]p[ms]|[io]tpm)\b",
    "concurren|simultaneous|parallel requests|in flight",
    "每分钟|每秒|分钟内|并发",
];

/// A window of an hour or more.
pub(super) const LONG_PERIOD: Phrases = &[
    r"(\bper ?|/ ?|\b(each|every|this|the) )(\d+ ?)?(hour|day|week|month)s?\b",
    r"\b(per|every) \d{4,} ?(s|seconds)\b",
    // A bare "today" is as likely to be "upgrade today".
    r"\b(hourly|daily|weekly|monthly|todays|for today|tomorrow|[rt]p[hd])\b",
    r"\b(\d+ ?h|(\d+ ?)?(hour|day|week|month)s?) (\w+ )?(limit|window|quota|period|cap)",
    "billing (cycle|period)",
    "小时|每日|每天|今日|当日|单日|每周|本周|每月|本月",
];

/// Codes that mean money, whatever the message says.
pub(super) const MONEY_CODES: Phrases = &[
    r"insufficient (\w+ )?(quota|balance|credit|fund)|(balance|credits?) (exhausted|depleted|not enough)",
    "billing|arrear|overdue|payment required|spend(ing)? limit|budget (limit )?exceeded",
    "usage limit|current quota|blocked api access",
];

/// The account cannot pay.
pub(super) const MONEY: Phrases = &[
    r"\b(insufficient|not (have )?enough|out of|no|no more|have any|negative|positive) (\w+ )?(balance|credits?|funds)\b",
    r"\b(out of|no more) (\w+ )?usage\b",
    r"\b(balance|credits?|funds|wallet)\b.*(too low|insufficient|not enough|exhausted|depleted|used up|expired|r[au]n out)",
    r"(used|exceeded|exhausted|depleted|requires more) .*\bcredits\b",
    r"(spend|spending|credit|billing|budget|cost|hard) (limit|cap)",
    r"budget (\w+ ){0,2}(exceeded|exhausted|reached|used up)|\b(exceeded|exhausted|over|out of) ?(\w+ ){0,2}budget",
    "(payment|extra usage) (is )?required|past due|overdue|arrear|good standing",
    "billing.*(not active|disabled|be enabled)|enable billing|suspended.*(billing|pay)",
    r"\b(subscription|plan|trial) (has |is )?(expired|ended|inactive)|\b(no|not have an?) (active|valid) .*subscription",
    "余额.*(不足|不够|用尽|用完|耗尽)|欠费|(套餐|订阅).*(到期|过期|失效)",
];

/// Advice to pay. Throttles give it too, so alone it counts for little.
pub(super) const PAY_UP: Phrases =
    &[r"recharge|top up|unpaid|credit card|payment method|(add|buy|purchase) (\w+ )?(credits|funds)", "充值"];

/// What a plan or a trial includes is spent.
pub(super) const ALLOWANCE_SPENT: Phrases = &[
    r"(usage|plan|session|key|total|lifetime) (limit|quota|cap)\b.*(exceeded|exhausted|reached)",
    r"\b(exceeded|exhausted|reached|hit)\b.*((usage|plan|session) (limit|quota|cap)|allowance)",
    r"\b(free|trial)\b.*(exhausted|used up|quota exceeded)|(exhausted|used up).*\b(free|trial)\b",
    r"(limit|quota).*\b(paused|suspended)",
    "使用上限|(额度|配额).*(用尽|用完|耗尽|不足)",
];

/// A quota is spent, with no word on which or for how long.
pub(super) const QUOTA_SPENT: Phrases = &[
    "quota.*(exceeded|exhausted|reached|used up|insufficient|not enough)",
    r"\b(exceeded|exhausted|reached|hit|out of|insufficient|not enough|no)\b.*quota",
    "额度|配额",
];

pub(super) const SLOW_DOWN: Phrases =
    &["rate ?limit|too many requests|throttl|slow down|too (quickly|fast|frequent)", "频率|频繁|限流|速率"];

/// The provider says outright that it cannot serve anyone now.
pub(super) const OUT_OF_SERVICE: Phrases =
    &[r"overloaded|\bdegraded\b|(server|service|model|system) (is )?(too )?busy|temporarily unavailable"];

/// The provider has no room, whatever the caller's own limits.
pub(super) const CAPACITY: Phrases = &[
    r"overload|capacity|\bbusy\b|saturated",
    "(high|heavy) (demand|traffic|load|volume)",
    "queue (is )?(full|exceeded)",
    r"\bno (\w+ )?(data centers|servers?|workers?|instances?|slots?|backends?|replicas?|gpus?)\b",
    r"(is|currently|still) loading|loading model|model (is )?not ready|warming up",
    r"^resource exhausted\nplease try again",
    "负载|繁忙|饱和|过载|拥挤|(访问|请求)量过大",
];

pub(super) const CONTEXT_CODES: Phrases = &["context (length|size|window|overflow)|too many prompt tokens"];

/// The request's text, as against its settings.
pub(super) const THE_INPUT: Phrases = &[r"\b(prompt|inputs?|messages)\b"];

/// The cap on output is out of range.
pub(super) const OUTPUT_CAP: Phrases = &[
    r"max (\w+ )?tokens\b.*(must|should) be (less|<|at most|between|no more)",
    r"^max (\w+ )?tokens( \S+)? (exceeds|is too large)",
];

pub(super) const CONTEXT: Phrases = &[
    r"(exceed|longer|larger|greater|\bover|too (long|large)|max).*context (length|size|window|limit)",
    r"context (length|size|window|limit).*(exceed|overflow|only|too)|context overflow|only \w+ context",
    r"\b(prompt|inputs?|messages|conversation)\b.*too (long|many tokens)|too many (input|prompt) tokens",
    r"(prompt|input) (tokens?|length).*(exceed|should be|must be)",
    r"\b(prompt|inputs?) (exceeds|is too large|must (have|be) less than)",
    r"tokens (in|of) .*(prompt|input|request|messages|text).*(exceed|more than)",
    r"max(imum)? (allowed )?(prompt|input|model|seq|sequence) (length|len|tokens)",
    r"model (max length|token limit)|max tokens of \d+ exceeded|reduce the length of",
    // Servers that subtract the prompt from the window, and complain of what is left.
    r"inputs tokens \+|max tokens must be at least 1, got \d\d",
    "上下文|超长|(输入|文本).*(过长|长度超)",
];

pub(super) const TOO_LARGE: Phrases = &[
    "(request|payload|body|entity)( size)?( is)? too (large|big)",
    r"(request|payload|body|message|batch) size.*(exceed|>|larger than)",
    r"tokens per (\w+ )?(request|batch)",
    r"\b(split|divide|break)\b.*\b(batches|requests)\b|(smaller|more) batches|reduce (the |your )?batch size",
];

pub(super) const POLICY_CODES: Phrases = &[
    "content (filter|policy|blocked)|policy violation|moderation|prohibited|safety|guardrail",
    "data inspection|sensitive|censor",
];

pub(super) const POLICY: Phrases = &[
    "content (management |filtering |safety )?(policy|policies|filter|moderation)|usage (policy|policies|guidelines)",
    r"\b(flagged|nsfw)\b|safety (system|filter|check)|(blocked|rejected).*(safety|guardrail|moderation)",
    r"(inappropriate|unsafe|sensitive|harmful|prohibited) (content|information|words)|(input|output) (new )?sensitive",
    r"content.*\b(risk|blocked)\b|high risk",
    "敏感|违规|不安全|内容审核|内容审查",
];

pub(super) const BAD_KEY: Phrases = &[
    r"\b(invalid|incorrect|missing|wrong|expired|no) (x )?(api ?key|credentials|(access|api|bearer|auth\w*) token)",
    r"(api ?key|(access|api|bearer|auth\w*) token) (is |has |was )?(not valid|invalid|expired|revoked|missing|not found)",
    "unauthenticated|unauthorized|authentication (error|fail)|login fail",
    "鉴权|(身份验证|认证)失败|无效的令牌",
];

/// The key is good, but its owner may not call.
pub(super) const SHUT_OUT: Phrases = &[
    r"\b(account|organization|access)( has been| was| is)? (disabled|deactivated|suspended|restricted|terminated|banned)",
    r"organization must be verified|\b(location|country|territory) (is )?not supported",
    "(available|supported) in your (region|country)|^operation not allowed|account is not authorized",
    "terms (acceptance )?required|(accept|agreed? to) .*terms",
];

pub(super) const NO_SUCH_MODEL_CODES: Phrases =
    &["(model|deployment) not (found|available|supported|exist)|(unknown|invalid) model$"];

pub(super) const NO_SUCH_MODEL: Phrases = &[
    r"\b(model|deployment)s?\b.*(not found|not exist|doesnt exist|no longer (available|exists))",
    r"\bmodel\b.*(decommissioned|end of life|has been (deprecated|removed|retired))",
    r"(unknown|invalid|unsupported|no such) model\b|not a valid model|model (id|identifier|name) is invalid",
    "(^|requested |^the .*)model (is )?(disabled|not (supported|available))|no models? loaded",
    "(requested model|model id) .* (is not|isnt) (supported|available)",
    r"supported (api )?model names are\b",
    "模型.*(不存在|已下线)",
];

/// The model exists, but not for this kind of call. Another deployment's may take it.
pub(super) const WRONG_KIND_OF_MODEL: Phrases = &[
    r"\b(operation|endpoint|api|method)\b.*(not|nt) (work|supported|available|compatible) (with|for|by|on) .*\bmodel\b",
    r"\bmodel\b.*(not|nt) (support(ed)?|available|compatible)( \w+)?( the| this)? (\S+ ){0,2}(operation|endpoint|api)\b",
    r"(not|nt) support (chat|generate|embeddings?|completions?)\.?$|\bnot an? (chat|embeddings?|completions?) model",
    r"only supported in v1/|^operation ?not ?supported$|requested operation is unsupported",
];

/// What a 404 may name when it means the model and not the path.
pub(super) const SERVES_A_MODEL: Phrases =
    &[r"\b(model|deployment|engine|function)\b|\bno (\w+ )?(endpoints|providers)|endpoint.*not exist"];

/// The provider could not fetch a link in the request. What follows is another server's error.
pub(super) const BAD_LINK: Phrases =
    &[r"(error|timeout|failed|unable|cannot) (while |to )?(download|fetch)\w* .*(image|file|url|http)"];

/// Local servers report their own failures as a 400 or a 422. The "input" that they fail to parse is the model's.
pub(super) const GENERATION_FAILED: Phrases = &[
    "failed during generation|has crashed|out of memory|^terminated$|failed to parse input at pos",
    r"(failed|unable|could not|cannot|error) (to |while |when )?(load|start|initiali[sz])\w* (the )?(model|engine|runner|backend)",
];

/// The provider expects the same call to work soon.
pub(super) const TRY_LATER: Phrases =
    &[r"(try|retry)( again)? (later|shortly|in a)|\b(temporar(y|ily)|transient)\b|稍后"];

/// A value is outside its range, which says nothing of the request's size.
pub(super) const A_RANGE: Phrases = &["than or equal|(should|must) be (greater|larger|more)"];

/// What failed is the model's own text, which may be sound the next time.
pub(super) const THE_OUTPUT: Phrases =
    &[r"\b(generated|produced|model output|parse tool call|parsing tool call|invalid diff)\b"];

pub(super) const BAD_REQUEST_CODES: Phrases =
    &["invalid (request|argument|param|prompt|value|image|input)|bad request|validation"];
