//! Takes out what the first release stored in clear, and leaves no copy in the database's files.

use poolwright_model::Result;
use serde_json::{Map, Value};
use sqlx::{AssertSqlSafe, query, query_as, query_scalar, raw_sql};

use crate::column::encode;
use crate::database::{Database, OrFail, READING, WRITING};
use crate::record::erase_addons;

/// Neither a record's format nor its serial changes, so this needs no lock and makes no plan stale.
pub(crate) async fn stored_addons(database: &Database) -> Result<()> {
    let rows = query_as::<_, (String, String, String)>(
        "SELECT tenant, cluster, record FROM clusters WHERE record LIKE '%\"manifest\":{\"text\":%'",
    );
    for (tenant, cluster, text) in rows.fetch_all(database.pool()).await.or_fail(READING)? {
        let Ok(old) = serde_json::from_str::<Map<String, Value>>(&text) else { continue };
        let mut new = old.clone();
        erase_addons(&mut new);
        if new != old {
            database.expect_traces("clusters").await?;
            query("UPDATE clusters SET record = $4 WHERE tenant = $1 AND cluster = $2 AND record = $3")
                .bind(tenant)
                .bind(cluster)
                .bind(text)
                .bind(encode(&new)?)
                .execute(database.pool())
                .await
                .or_fail(WRITING)?;
        }
    }
    database.erase_traces("clusters").await;
    Ok(())
}

/// Its row among the formats says that the table's free pages hold nothing in clear.
fn marker(table: &str) -> String {
    format!("erased {table}")
}

impl Database {
    /// Comes before clear text in the table is overwritten, so that a kill cannot hide the need.
    pub async fn expect_traces(&self, table: &'static str) -> Result<()> {
        let forget = query("DELETE FROM formats WHERE name = $1").bind(marker(table));
        forget.execute(self.pool()).await.map(drop).or_fail(WRITING)
    }

    /// Writes the table anew, unless that is done. If another engine or a full disk is in the way,
    /// the next call does it.
    pub async fn erase_traces(&self, table: &'static str) {
        let work = async {
            let done = query_scalar::<_, i64>("SELECT count(*) FROM formats WHERE name = $1");
            if done.bind(marker(table)).fetch_one(self.pool()).await? == 0 {
                let vacuum = if self.is_postgres() {
                    format!("VACUUM FULL {table}")
                } else {
                    "VACUUM".into()
                };
                raw_sql(AssertSqlSafe(vacuum)).execute(self.pool()).await?;
                let note = query("INSERT INTO formats VALUES ($1, 1) ON CONFLICT DO NOTHING");
                note.bind(marker(table)).execute(self.pool()).await?;
                self.checkpoint().await;
            }
            Ok::<(), sqlx::Error>(())
        };
        work.await.ok();
    }
}
