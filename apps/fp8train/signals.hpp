// SIGTERM, SIGINT, SIGUSR1 and SIGHUP during a training job, and SIGINT during a conversation.
#pragma once

namespace fp8train::cli {

inline constexpr int kExitStopped = 75;

/// From now on each ends the process at once with kExitStopped, since there is nothing to save yet. A SIGHUP that
/// is ignored stays so.
void handle_stop_signals();

/// From now on they only make stop_requested() true. A second SIGINT still ends the process.
void defer_stop_signals();

bool stop_requested();

/// From now on SIGINT ends nothing by itself.
void catch_interrupts();
/// Whether there was one since the last call.
bool take_interrupt();
/// Until standard input can be read. Returns false if a signal came first.
bool wait_for_input();

}  // namespace fp8train::cli
