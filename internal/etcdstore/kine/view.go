package kine

import (
	"context"
	"database/sql"
	"fmt"

	"github.com/etcdrescue/etcdrescue/etcdstore"
)

// A page is read whole before it is visited, so that a visitor may read too.
const (
	pageRows  = 1000
	pageBytes = 8 << 20
)

// columns describe the row k. Where older releases write 0, newer ones may write NULL.
const columns = `IFNULL(k.id, 0), IFNULL(k.created, 0), IFNULL(k.deleted, 0), IFNULL(k.create_revision, 0), IFNULL(k.lease, 0)`

// walkQuery steps from name to name through kine's index, so that its cost does not grow with the history.
// Its parameters are the first name, the end or "", the revision, and whether values are wanted.
var walkQuery = fmt.Sprintf(`
	WITH RECURSIVE names(name) AS (
		SELECT MIN(name) FROM kine WHERE name >= ?1
		UNION ALL SELECT (SELECT MIN(name) FROM kine WHERE name > names.name) FROM names WHERE name IS NOT NULL AND (?2 = '' OR name < ?2)
		LIMIT %d)
	SELECT CAST(names.name AS TEXT), %s, CASE WHEN ?4 AND NOT IFNULL(k.deleted, 0) THEN k.value END,
		CASE WHEN ?4 THEN (SELECT COUNT(*) FROM kine WHERE name = k.name AND id > IFNULL(k.create_revision, 0) AND id <= k.id) ELSE 0 END
	FROM names LEFT JOIN kine k ON k.id = (SELECT MAX(id) FROM kine WHERE name = names.name AND id <= ?3)
	WHERE names.name IS NOT NULL`, pageRows, columns)

// historyQuery has the parameters of walkQuery, but the last is the revision to start after. The plus signs keep SQLite in the order of ids.
var historyQuery = fmt.Sprintf(`SELECT CAST(k.name AS TEXT), %s, k.value, 0 FROM kine k
	WHERE +name >= ?1 AND (?2 = '' OR +name < ?2) AND id <= ?3 AND id > ?4 ORDER BY id LIMIT %d`, columns, pageRows)

type view struct {
	db       *database
	revision int64
}

func (v view) Revision() int64 { return v.revision }

// page runs a query, and fails if the revision since has been compacted. A row with no ModRevision
// stands for a key that did not exist yet.
func (v view) page(ctx context.Context, since int64, statement string, args ...any) (events []etcdstore.Event, err error) {
	size := 0
	err = v.db.query(ctx, func(rows *sql.Rows) (bool, error) {
		var e etcdstore.Event
		var created bool
		var updates int64
		err := rows.Scan(&e.Key, &e.ModRevision, &created, &e.Deleted, &e.CreateRevision, &e.Lease, &e.Value, &updates)
		switch {
		case e.Deleted:
			e.KeyValue = etcdstore.KeyValue{Key: e.Key, ModRevision: e.ModRevision}
		case created:
			e.CreateRevision, e.Version = e.ModRevision, 1
		default:
			// kine keeps no versions, so they are counted from the rows that compaction has left.
			e.Version = 1 + updates
		}
		events = append(events, e)
		size += len(e.Value)
		return size < pageBytes, err
	}, statement, args...)
	if err != nil {
		return nil, err
	}
	return events, v.db.stillHas(ctx, since)
}

// outOfOrder is the error for rows that go backwards. SQLite does not notice such damage, and paging through it would never end.
func (v view) outOfOrder() error {
	return v.db.explain(fmt.Errorf("%w: its rows are out of order", ErrDamaged))
}

func (v view) walk(ctx context.Context, span etcdstore.Span, values bool, visit func(etcdstore.KeyValue) error) error {
	for from := span.From; ; {
		page, err := v.page(ctx, v.revision, walkQuery, from, span.To, v.revision, values)
		if err != nil || len(page) == 0 {
			return err
		}
		for _, e := range page {
			if !span.Contains(e.Key) {
				return nil
			}
			if e.Key < from {
				return v.outOfOrder()
			}
			if e.ModRevision != 0 && !e.Deleted && !etcdstore.IsKineBookkeeping(e.Key) {
				if err := visit(e.KeyValue); err != nil {
					return etcdstore.IgnoreStop(err)
				}
			}
			from = e.Key + "\x00"
		}
	}
}

func (v view) Walk(ctx context.Context, span etcdstore.Span, visit func(etcdstore.KeyValue) error) error {
	return v.walk(ctx, span, true, visit)
}

func (v view) Keys(ctx context.Context, span etcdstore.Span, visit func(string) error) error {
	return v.walk(ctx, span, false, func(kv etcdstore.KeyValue) error { return visit(kv.Key) })
}

func (v view) Get(ctx context.Context, key string) (found *etcdstore.KeyValue, err error) {
	err = v.Walk(ctx, etcdstore.Only(key), func(kv etcdstore.KeyValue) error {
		found = &kv
		return etcdstore.ErrStop
	})
	return found, err
}

func (v view) History(ctx context.Context, span etcdstore.Span, after int64, visit func(etcdstore.Event) error) error {
	versions := map[string]int64{}
	for {
		page, err := v.page(ctx, max(after, 1), historyQuery, span.From, span.To, v.revision, after)
		if err != nil || len(page) == 0 {
			return err
		}
		for _, e := range page {
			if e.ModRevision <= after {
				return v.outOfOrder()
			}
			after = e.ModRevision
			if etcdstore.IsKineBookkeeping(e.Key) {
				continue
			}
			if err := v.countVersion(ctx, &e, versions); err != nil {
				return err
			}
			if err := visit(e); err != nil {
				return etcdstore.IgnoreStop(err)
			}
		}
	}
}

// countVersion sets an event's version. It asks the database once for each key, and counts on from there.
func (v view) countVersion(ctx context.Context, e *etcdstore.Event, versions map[string]int64) error {
	switch {
	case e.Deleted:
		delete(versions, e.Key)
		return nil
	case e.CreateRevision == e.ModRevision:
	case versions[e.Key] > 0:
		e.Version = versions[e.Key] + 1
	default:
		first, err := view{v.db, e.ModRevision}.Get(ctx, e.Key)
		if first == nil {
			return err
		}
		e.Version = first.Version
	}
	versions[e.Key] = e.Version
	return nil
}
