package etcdstore

import (
	"cmp"
	"context"
	"fmt"
	"strings"

	clientv3 "go.etcd.io/etcd/client/v3"
)

// etcd counts the whole remaining range for every page, so small pages are quadratic; large ones cost it memory.
// It limits a page only by keys, so pages start small and are resized to hold about pageBytes.
const (
	firstPageKeys = 64
	maxPageKeys   = 5000
	pageBytes     = 8 << 20
)

// pager plans the requests of one walk. Values within a folder such as /registry/events/ are
// of like size, and the next folder's may be a thousand times larger: so a page that has grown stays in its folder.
type pager struct {
	span    Span
	next    Span
	limit   int
	folders int
}

// advance takes note of a page, and reports whether another is due.
func (p *pager) advance(page *clientv3.GetResponse) bool {
	if !page.More || len(page.Kvs) == 0 {
		// Where folders are very many, each cannot have a small page of its own.
		p.folders++
		finished := p.next.To == p.span.To
		p.next, p.limit = Span{From: p.next.To, To: p.span.To}, min(firstPageKeys+p.folders, maxPageKeys)
		return !finished
	}
	last := string(page.Kvs[len(page.Kvs)-1].Key)
	folder := folderOf(last)
	p.next = Span{From: last + "\x00", To: p.span.To}
	if end := Prefix(folder).To; end != "" && p.span.Contains(end) {
		p.next.To = end
	}
	keys, size := 0, 1
	for _, kv := range page.Kvs {
		if string(kv.Key[:min(len(folder), len(kv.Key))]) == folder {
			keys, size = keys+1, size+len(kv.Key)+len(kv.Value)
		}
	}
	p.limit = max(1, min(max(keys*4, firstPageKeys), maxPageKeys, keys*pageBytes/size))
	return true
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

// pages asks for the next page while it visits one. The first is an exception, as many walks end there.
func (v liveView) pages(ctx context.Context, span Span, visit func(KeyValue) error, options ...clientv3.OpOption) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	p, fetched := pager{span: span, next: span, limit: firstPageKeys}, make(chan fetchedPage, 1)
	fetch := func(part Span, limit int) {
		// To etcd, a zero byte stands for either end of the key space.
		page, err := v.live.get(ctx, cmp.Or(part.From, "\x00"), append(options,
			clientv3.WithRange(cmp.Or(part.To, "\x00")), clientv3.WithRev(v.revision), clientv3.WithLimit(int64(limit)))...)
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
			if err := visit(fromWire(kv)); err != nil {
				return err
			}
		}
	}
	return nil
}
