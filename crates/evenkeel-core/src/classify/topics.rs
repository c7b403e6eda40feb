//! What a sentence is about, and what it says of that. A rule pairs one of each, in any order and with any words
//! between, so it reads wordings that nobody has recorded.

use super::matcher::Phrases;

// Subjects.

pub(super) const THE_CALLER: Phrases = &[
    r"\b(you|your|account|organi[sz]ation|org|team|workspace|project|user|plan|tier|subscription|subscribers?)\b",
    r"\b(api ?key|region|country|location|ip)\b",
    "账号|账户|用户|令牌|套餐|地区",
];

pub(super) const THE_KEY: Phrases = &[
    r"api ?key|\bcredentials?\b|\bsecret\b|\bjwt\b|(security|session|access|auth\w*|bearer) token|authorization header|密钥|令牌",
];

pub(super) const THE_FUNDS: Phrases =
    &[r"\b(balance|credits?|funds|wallet|billing|payments?|invoices?|prepaid)\b|余额|积分"];

pub(super) const THE_MODEL: Phrases = &[r"\b(models?|deployment|endpoint|engine)\b|模型"];

/// Whatever stands behind the address that was called.
pub(super) const THE_BACKEND: Phrases = &[
    r"\b(upstream|backend|runner|worker|engine|server|service|provider|connection|socket|tcp|cuda|gpu|inference)\b",
    "服务|上游|系统|网络",
];

pub(super) const THE_TOKENS: Phrases = &[r"\btokens?\b|\bcontext\b|\bn (ctx|keep)\b|\bkv\b"];

pub(super) const THE_TEXT: Phrases =
    &[r"\b(prompts?|inputs?|messages?|conversation|history|context|sequence|text)\b|输入"];

/// What one request may hold only so much of.
pub(super) const THE_LOAD: Phrases = &[r"\b(batch|payload|bytes|\d* ?[km]i?b)\b"];

pub(super) const THE_CONTENT: Phrases =
    &[r"\b(content|prompt|input|output|request|image|text|response)\b|内容"];

/// A part of the request that its sender chose.
pub(super) const A_SETTING: Phrases = &[
    r"\b(param(eter)?s?|fields?|property|roles?|schema|temperature|top [pk]|max \w* ?tokens|messages)\b",
    r"\b(tools?|functions?|response format|images?|vision|thinking|reasoning|grammar|logprobs)\b",
    "参数",
];

// What is said of them.

pub(super) const NOT_ALLOWED: Phrases = &[
    r"(\bnot?|nt|without|lacks?) (\w+ ){0,3}(access|permissions?|entitle\w+|privileges?)\b",
    r"(not|nt) (\w+ )?(authori[sz]ed|eligible|approved|verified|activated|subscribed|whitelisted|allowlisted)",
    r"(not|nt) (allowed|permitted) to (use|access|call|invoke)|access\b.*denied|\b(banned|blacklisted)\b",
    r"(not|nt) (available|included|supported|enabled) (on|in|for|with|under|from) (your|this|the free|the current) (\w+ )?(plan|tier|subscription|account|region|country|project)",
    r"(requires?|only (available )?(to|for|on)) (an? )?(\w+ )?(subscription|subscribers|paid|verification|approval)",
    r"(must|need to|have not|havent|please) (first )?(verify your|accept|agree|fill|submit)|use case (form|details)",
    "无权|没有.*权限|未开通|未授权|实名|封禁|禁用",
];

pub(super) const NOT_VALID: Phrases = &[
    r"\b(invalid|incorrect|malformed|expired|revoked|disabled|deleted|leaked|blocked|missing|required)\b",
    r"(not|nt) (valid|find|found|provided?|recogni[sz]ed|exist)|无效|过期|错误",
];

pub(super) const RUN_OUT: Phrases = &[
    r"\b(insufficient|exhausted|depleted|negative|empty|zero|unpaid|outstanding|delinquent|declined|too low)\b",
    r"(not|nt) (have )?(enough|sufficient|cover)|\br[au]n out|used up|不足|用完",
];

pub(super) const NOT_SERVED: Phrases = &[
    r"\b(paused|stopped|offline|retired|deprecated|discontinued|sunset|removed|undeployed|unloaded)\b",
    r"(not|nt) (\w+ )?(deployed|loaded|served|hosted|running|installed|configured|registered|recogni[sz]ed|accessible)",
    r"no longer|(not|nt|unable to|failed to) find|\bunrecognized\b|\bno (available )?(channel|route|model|endpoint)",
    "不存在|下线|无可用渠道",
];

pub(super) const BROKE: Phrases = &[
    r"\b(refused|reset|crashed|died|killed|panic\w*|unreachable|disconnected|eof|broken pipe|segmentation)\b",
    r"(closed|terminated|stopped|exited) unexpectedly|unexpectedly (closed|stopped|exited)|forcibly closed",
    r"internal (\w+ )?error|(cuda|connection) error|(failed|unable|could not) (to )?(connect|allocate)",
    "内部错误|异常",
];

pub(super) const TOO_MUCH: Phrases = &[
    r"exceed|too (long|large|big|many)|(longer|larger|greater|more) than|(over|above|beyond) the",
    r"(not|nt) fit|(less|fewer) than \d{3}|at most \d{3}|超过|超出",
];

pub(super) const FORBIDDEN_CONTENT: Phrases = &[
    r"violat\w+ .*(polic|guideline|terms|rules)|(against|under) (our|the) .*(polic|guideline)",
    r"\b(inappropriate|unsafe|harmful|offensive|objectionable|explicit content|jailbreak|responsible ai)\b",
    r"(blocked|filtered|refused|rejected) (by|due to|for|because of) .*(filter|polic|safety|security)",
];

pub(super) const IS_WRONG: Phrases = &[
    r"\b(invalid|unsupported|unrecognized|missing|required|requires|must|malformed)\b",
    r"(not|nt) (support|allowed|permitted)|cannot (pass|use|specify|have)|incompatible|错误|非法|不支持",
];
