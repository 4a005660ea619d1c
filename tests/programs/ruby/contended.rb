# Has a thread that sleeps, one that needs the GVL again after each read, and two that take turns with it.

require_relative 'halt'

def start
  started = Queue.new
  Thread.new { report; started << true; yield }
  started.pop
end

start { Queue.new.pop }
start { $stdin.sysread(1); File.read(__FILE__) while true }
report
Thread.new { puts 'ready'; nil while true }
nil while true
