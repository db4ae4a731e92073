<?xml version="1.0" encoding="UTF-8"?>
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>

  <parent>
    <groupId>filetide</groupId>
    <artifactId>filetide-spark-parent</artifactId>
    <version>0.1.0</version>
  </parent>
  <artifactId>filetide-spark_2.13</artifactId>
  <description>For every Spark 4, and so built against 4.0</description>

  <properties>
    <scala.version>2.13.16</scala.version>
    <java.release>17</java.release>
  </properties>

  <dependencies>
    <dependency>
      <groupId>org.apache.spark</groupId>
      <artifactId>spark-sql_2.13</artifactId>
      <version>4.0.5</version>
      <scope>provided</scope>
    </dependency>
  </dependencies>

  <build>
    <plugins>
      <plugin>
        <groupId>net.alchim31.maven</groupId>
        <artifactId>scala-maven-plugin</artifactId>
      </plugin>
    </plugins>
  </build>
</project>
