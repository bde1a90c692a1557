package etcdstore

import (
	"context"
	"fmt"
	"strings"

	"go.etcd.io/etcd/api/v3/mvccpb"
	clientv3 "go.etcd.io/etcd/client/v3"
)

// For every page etcd counts all the keys left in the range, so small pages make a walk quadratic, while large ones cost etcd
// memory. A page can be limited only by its number of keys, so pages start small and are resized to hold about pageBytes.
// Paging keeps etcd's heap small, so 3.4 spends two fifths of its time on collecting garbage; one large reply would cost it 2 GB instead.
const (
	firstPageKeys = 64
	maxPageKeys   = 5000
	pageBytes     = 4 << 20
)

// pager plans the requests of one walk. Values within a folder such as /registry/events/ are of similar size, but
// the next folder's may be a thousand times larger. So a page whose limit has grown never reaches past its folder.
type pager struct {
	span, next Span
	// folderEnd is where the present folder ends, or the span if that comes first.
	folderEnd      string
	limit, folders int
}

// advance takes note of a page, and reports whether another is due.
func (p *pager) advance(page *clientv3.GetResponse) bool {
	switch {
	case page.More && len(page.Kvs) > 0:
		p.follow(page.Kvs)
	case p.next.To == p.span.To:
		return false
	case p.next.To != p.folderEnd:
		p.next = Span{From: p.next.To, To: p.folderEnd}
	default:
		// With very many folders, starting each with a small page would take too many requests.
		p.folders++
		p.next, p.limit = Span{From: p.next.To, To: p.span.To}, min(firstPageKeys+p.folders, maxPageKeys)
	}
	return true
}

// follow plans the page after a full one.
func (p *pager) follow(page []*mvccpb.KeyValue) {
	first, last := page[0].Key, string(page[len(page)-1].Key)
	folder := folderOf(last)
	keys, size := 0, 1
	for _, kv := range page {
		if string(kv.Key[:min(len(folder), len(kv.Key))]) == folder {
			keys, size = keys+1, size+len(kv.Key)+len(kv.Value)
		}
	}
	p.limit = max(1, min(max(keys*4, firstPageKeys), maxPageKeys, keys*pageBytes/size))
	p.folderEnd = p.endOf(folder)
	// The prefix that a page's keys share usually covers several more pages, and etcd counts it far faster than the whole folder.
	shared := 0
	for shared < min(len(first), len(last)) && first[shared] == last[shared] {
		shared++
	}
	p.next = Span{From: last + "\x00", To: p.endOf(last[:max(shared, len(folder))])}
}

// endOf is where the keys with a prefix end, or the span if that comes first.
func (p *pager) endOf(prefix string) string {
	if end := Prefix(prefix).To; end != "" && p.span.Contains(end) {
		return end
	}
	return p.span.To
}

// folderOf is a key up to its third slash, or empty.
func folderOf(key string) string {
	parts := strings.SplitAfterN(key, "/", 4)
	if len(parts) < 4 {
		return ""
	}
	return key[:len(key)-len(parts[3])]
}

type fetchedPage struct {
	*clientv3.GetResponse
	err error
}

// pages visits a span, and fetches each page while the one before it is being visited. The second page
// is not fetched ahead, as many walks stop within the first.
func (v liveView) pages(ctx context.Context, span Span, visit func(KeyValue) error, options ...clientv3.OpOption) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	p, fetched := pager{span: span, next: span, limit: firstPageKeys}, make(chan fetchedPage, 1)
	fetch := func(part Span, limit int) {
		part = v.member.onWire(part)
		page, err := v.member.get(ctx, part.From, append(options, clientv3.WithRange(part.To), clientv3.WithRev(v.revision), clientv3.WithLimit(int64(limit)))...)
		fetched <- fetchedPage{page, err}
	}
	for n, more := 0, true; more; n++ {
		if n < 2 {
			fetch(p.next, p.limit)
		}
		page := <-fetched
		if page.err != nil {
			return fmt.Errorf("reading revision %d: %w", v.revision, page.err)
		}
		if more = p.advance(page.GetResponse); more && n > 0 {
			go fetch(p.next, p.limit)
		}
		for _, kv := range page.Kvs {
			if err := ctx.Err(); err != nil {
				return err
			}
			if v.member.isBookkeeping(string(kv.Key)) {
				continue
			}
			if err := visit(v.member.fromWire(kv)); err != nil {
				return err
			}
		}
	}
	return nil
}
