//! A ledger in the fleet's Redis. It has a connection and a script of its own, `script/ledger.lua`.

use std::sync::Arc;
use std::time::Duration;

use serde_json::{Value, json};

use super::Member;
use super::server::{REPLY_TIMEOUT, Script};
use evenkeel_core::spend::DAY;
use evenkeel_core::spend::store::{
    Batch, Days, Exchanging, OTHER_MODELS, Reply, Report, Seen, Standing, Store, USAGE_DAYS,
};

const SCRIPT: &str = concat!(include_str!("script/start.lua"), include_str!("script/ledger.lua"));

pub(super) struct RedisStore {
    member: Arc<Member>,
    script: Option<Script>,
}

impl RedisStore {
    pub(super) fn new(member: Arc<Member>) -> Self {
        Self { member, script: None }
    }

    async fn apply(&mut self, batch: &Batch) -> Result<Reply, String> {
        let Member { server, id, .. } = &*self.member;
        let mut script = match self.script.take() {
            Some(script) => script,
            None => server.load(SCRIPT).await?,
        };
        let (standings, notes): (Vec<[u64; 6]>, _) =
            script.run(server, id, batch.number, &self.encode(batch).to_string()).await?;
        self.script = Some(script);
        let standing = |[ends, born, spent, counted, held_by_others, unsettled]: [u64; 6]| Standing {
            seen: Seen { ends, born, spent, counted },
            held_by_others,
            unsettled,
        };
        Ok(Reply { standings: standings.into_iter().map(standing).collect(), notes })
    }

    fn encode(&self, batch: &Batch) -> Value {
        let hex = |key: &u128| format!("{key:032x}");
        let report = |Report { payer, per, serial, own, held, seen, pledges }: &Report| {
            let (id, per) = (&self.member.id, per.name());
            json!({
                "per": per,
                "name": payer.client().map_or(per.to_owned(), |client| format!("{per}:{client}")),
                "holder": if *serial == 0 { id.clone() } else { format!("{id}.{serial}") },
                "own": own,
                "held": held,
                "seen": { "ends": seen.ends, "born": seen.born, "spent": seen.spent, "counted": seen.counted },
                "pledges": Vec::from_iter(pledges.iter().map(|(job, amount)| json!([hex(job), amount]))),
            })
        };
        let usage = batch.usage.iter().flat_map(|(key, sums)| {
            let row = |model: &str| json!([key.client.as_deref(), &*key.deployment, model]).to_string();
            Days::holding(key.day).map(|days| {
                json!({
                    "key": super::usage::key(days),
                    "expires": (days.last + USAGE_DAYS + 1) * DAY,
                    "row": row(&key.model),
                    "other": row(OTHER_MODELS),
                    "sums": sums.columns(),
                })
            })
        });
        json!({
            "reports": Vec::from_iter(batch.reports.iter().map(report)),
            "usage": Vec::from_iter(usage),
            "usage_number": batch.usage_number,
            "notes": Vec::from_iter(batch.notes.iter().map(|note| json!([hex(&note.key), note.text, note.days]))),
            "lookups": Vec::from_iter(batch.lookups.iter().map(hex)),
        })
    }
}

impl Store for RedisStore {
    fn name(&self) -> String {
        format!("the fleet's Redis at {}", self.member.server.address)
    }

    fn exchange<'a>(&'a mut self, batch: &'a Batch) -> Exchanging<'a> {
        Box::pin(async {
            let was_connected = self.script.is_some();
            let mut reply = self.apply(batch).await;
            // The connection may have been closed while it was idle.
            if reply.is_err() && was_connected {
                reply = self.apply(batch).await;
            }
            reply.map_err(|cause| format!("is unavailable ({cause})"))
        })
    }

    fn patience(&self) -> Duration {
        REPLY_TIMEOUT
    }

    fn sharers(&self) -> Option<Box<dyn Fn() -> u32 + Send + Sync>> {
        let member = self.member.clone();
        Some(Box::new(move || member.local.lock().members))
    }
}
