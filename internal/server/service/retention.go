package service

import (
	"errors"
	"time"

	"github.com/sable/sable/internal/host/auditlog"
)

// pruneEvery is how often the log is held to its retention, unless it grows quickly.
const pruneEvery = time.Hour

// keepRetention prunes the audit log as the config says. With no retention, nothing is ever removed.
func (s *Service) keepRetention() {
	age, size := s.config.Server.AuditMaxAge, s.config.Server.AuditMaxSize
	if age == 0 && size == 0 {
		return
	}
	var last time.Time
	var loggedThen int64
	s.poll(func() time.Duration {
		logged := s.disk.totalLogged()
		if time.Since(last) >= pruneEvery || size != 0 && logged-loggedThen > size/8 {
			last, loggedThen = time.Now(), logged
			s.prune(age, size)
		}
		return time.Second
	})
}

func (s *Service) prune(age time.Duration, size int64) {
	keep := auditlog.Retention{MaxBytes: size}
	if age != 0 {
		keep.Before = time.Now().Add(-age).UTC()
	}
	var done auditlog.Pruned
	dir, err := auditlog.Dir()
	if err == nil {
		done, err = auditlog.Prune(dir, keep)
	}
	switch {
	case errors.Is(err, auditlog.ErrNoLog):
	case err != nil:
		s.log.Error("the audit log could not be pruned to its retention", "error", err)
	case done.Records > 0:
		s.log.Info("the audit log was pruned to its retention", "records", done.Records, "bytes", done.BytesAfter)
	}
}
