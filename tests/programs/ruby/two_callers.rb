# `caller_a` only ever reaches `leaf_a`, and `caller_b` only `leaf_b`, through the same method and block.
#
# Usage: two_callers.rb MICROSECONDS_OF_A_CALL MILLISECONDS_IN_ALL

def leaf_a(rounds) = (rounds -= 1 while rounds > 0)
def leaf_b(rounds) = (rounds -= 1 while rounds > 0)
def shared(first, rounds) = [rounds].each_index { first ? leaf_a(rounds) : leaf_b(rounds) }
def caller_a(rounds) = shared(true, rounds)
def caller_b(rounds) = shared(false, rounds)
def now = Process.clock_gettime(Process::CLOCK_PROCESS_CPUTIME_ID)

rounds = 50 * ARGV[0].to_i
finish = now + ARGV[1].to_i / 1000.0
while now < finish
  index = 0
  while index < 100
    [2, 5, 8].include?(index % 10) ? caller_b(rounds) : caller_a(rounds)
    index += 1
  end
end
