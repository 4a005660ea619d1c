# Prints the share of two seconds that this thread loses in gaps of 2 µs to 5 ms, twelve calls deep.

def measure(depth)
  return descend(depth - 1) if depth > 0

  lost = 0
  start = last = Process.clock_gettime(Process::CLOCK_MONOTONIC, :nanosecond)
  while last - start < 2_000_000_000
    now = Process.clock_gettime(Process::CLOCK_MONOTONIC, :nanosecond)
    lost += now - last if now - last > 2_000 && now - last < 5_000_000
    last = now
  end
  lost.fdiv(last - start)
end

def descend(depth) = measure(depth)

# A profiler that attaches has time to do so.
sleep 0.2
puts "stolen #{measure(5)}"
