// A schedule as IR text has it: a record for the grid, then one for each site.
//
//   grid {warps = 8, loader_warps = 1},
//   mma 3 {row_parts = 2},
//
// A field that has its default is left out.
#pragma once

#include "ir/Schedule.h"

namespace tkc::ir {

/// The records, one on each line, with the reasons as comments.
std::string printSchedule(const Schedule &schedule);

/// One field of one record, as it was read. Its value is a list of integers, or else a word.
struct ScheduleField {
  std::string_view record;
  Site site = kGridSite;
  std::string_view name, word;
  Ints values;
};

/// Makes sure that the record exists. Returns whether there is such a kind of record.
bool addRecord(Schedule &schedule, std::string_view record, Site site);
/// Returns whether the record has such a field, and the value is within its range.
bool setField(Schedule &schedule, const ScheduleField &field);

} // namespace tkc::ir
