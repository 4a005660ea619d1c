# Has threads that wait in several ways, and then forks from one that is not the main thread.

require_relative 'halt'

Warning[:experimental] = false

class Worker
  def initialize(started) = @started = started
  def nap = (report; @started << true; sleep)
  def take = (report; @started << true; Queue.new.pop)
  def in_fiber = Fiber.new { nap }.resume

  def spawn_child
    Process.wait(fork { Thread.new { nap }; @started.pop; halt; exit! })
  end
end

started = Queue.new
worker = Worker.new(started)
# Up to 3.2, the next thread takes over the pthread of one that has ended.
Thread.new { halt }.join
{ nap: 'näp', take: 'a name that is too long for the kernel', in_fiber: nil }.each do |task, name|
  Thread.new { worker.send(task) }.name = name
  started.pop
end
halt
Thread.new { worker.spawn_child }.join
halt
