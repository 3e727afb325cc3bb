package watch

import "shmgc/internal/history"

// Describe implements collector.Describer.
func (s *site) Describe(id uint64) (history.Subject, uint32) {
	_ = s.use() // or else its size is not known
	subject, _ := s.table.Describe(id)
	subject.Place = s.placeOf(s.table.Known(id))
	return subject, 0
}
